"""A cell of any format as the text that was typed into it, without the marks that other programs have left in it."""

import ast
import contextlib
import datetime
import json
import re
import unicodedata
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from seqport.data.columns import plain_name
from seqport.data.tables import is_blank
from seqport.errors import UsageError
from seqport.tokenization.marks import REASONING

_STRING = r"""(?:"[^"\\]*(?:\\.[^"\\]*)*"|'[^'\\]*(?:\\.[^'\\]*)*')"""
_WRITTEN_LIST = re.compile(rf"\[\s*(?:{_STRING}[\s,]*)*\]")
_WRITTEN_OBJECTS = re.compile(r"""\s*\[\s*\{\s*["']""")
# Excel's errors in any language, such as #NAME?, #¡VALOR! and #ДЕЛ/0!. Only "not available" may end without a sign.
_EXCEL_ERROR = re.compile(r"#[¿¡]?[\w/]{2,20}[?!]|#(\w\.?/\w\.?|NV|YOK|HIÁNYZIK|NENÍ_K_DISPOZICI|GETTING_DATA)")
_OTHER_ERROR = re.compile(r"(Err|Fehler|错误|錯誤):\d{3}|#{8,}")  # LibreOffice's, and a cell too long to show.
_OF_SENTENCES = re.compile(r"sent(ence)?s$|highlights$|abstract(?!s)|bullet|句", re.IGNORECASE)
_OF_REFERENCES = re.compile(r"(references|refs|summaries|targets|tldrs|titles|headlines)$", re.IGNORECASE)


def as_text(value: Any) -> str:
    """A list is a document's turns or its sentences. An object has no one reading as text, and counts as missing."""
    if isinstance(value, str):
        text = value.replace("\r\n", "\n").replace("\r", "\n").replace("\0", "").strip()
        return unicodedata.normalize("NFC", text)  # macOS stores an accent apart from its letter.
    if is_blank(value) or isinstance(value, dict):
        return ""
    if turns := turns_of(value):
        return as_text(as_transcript(turns))
    if isinstance(value, list | tuple):
        return " ".join(filter(None, map(as_text, value)))
    if isinstance(value, bytes):
        return as_text(value.decode(errors="surrogateescape"))
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer():  # One missing value makes a column of years floats.
        return str(int(value))
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return str(value.date())
    return str(value)


def as_list_of_texts(value: Any) -> list[str]:
    """A list's items, also when it was written out into a cell of a CSV file."""
    if isinstance(value, str) and _WRITTEN_LIST.fullmatch(value.strip()):
        value = _parse_list(value)
    return [text for text in map(as_text, value if isinstance(value, list | tuple) else [value]) if text]


def as_document(value: Any) -> str:
    """A cell's text without other programs' marks. A spreadsheet's error, such as #NAME?, counts as no text."""
    text = as_text(value)
    is_error = (_EXCEL_ERROR.fullmatch(text) and text.isupper()) or _OTHER_ERROR.fullmatch(text)
    return "" if is_error else _as_lines(text)


def as_summary(value: Any) -> str:
    """A cell's text or, if the cell holds a chat, the chat's last answer."""
    return as_document(chat.answer if (chat := chat_of(with_turns(value))) else value)


def as_references(value: Any, lists: str | None, column: str, source: str) -> list[str]:
    """A list is several summaries or the sentences of one. `lists` decides, or else its marks or its column's name."""
    items = [value] if chat_of(with_turns(value)) else as_list_of_texts(value)
    texts = list(filter(None, map(as_summary, items)))
    if len(texts) < 2 or lists == "references":
        return texts
    if lists == "sentences" or all(map(_WRAPPED.match, items)) or _OF_SENTENCES.search(column):
        return ["\n".join(texts)]
    if _OF_REFERENCES.search(column):
        return texts
    raise UsageError(
        f"{source} has lists in the column {column!r}. Pass `summary_lists='sentences'` if each is the sentences "
        "of one summary, or `summary_lists='references'` if each is several summaries."
    )


def with_turns(value: Any) -> Any:
    """Turns that were written out into a cell of a CSV file become a list again. Any other cell stays as it is."""
    if isinstance(value, str) and _WRITTEN_OBJECTS.match(value):
        for parse in (json.loads, ast.literal_eval):
            with contextlib.suppress(SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
                return parsed if turns_of(parsed := parse(value.strip())) else value
    return value


def _parse_list(written: str) -> list[str] | str:
    try:
        return json.loads(written)
    except ValueError:
        pass
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Of unknown escapes.
            # One by one: NumPy writes no commas, and Python would join the strings.
            return [ast.literal_eval(string) for string in re.findall(_STRING, written)]
    except (SyntaxError, ValueError):
        return written


_WRAPPED = re.compile(r"<([sStT])>((?:(?!</?\1>).)*)</\1>\s*", re.DOTALL)  # pointer-generator, arXiv, OpenNMT
# Each begins with a plain character, which makes the search many times faster.
_BREAKS = [
    r"NEWLINE_CHAR|story_separator_special_tag|\|(?<= \|)\|{4}(?!\S)",  # Multi-News
    r"\[X_SEP\]|\[SSPLIT\]|<S_SEP>|\[CLS\] \[SEP\]|\[SEP\] \[CLS\]",  # UniLM, ProphetNet and BertSum
    r"""<n>(?:(?<=[.!?"”]<n>)|(?<=[.!?"”] <n>))""",  # Pegasus. Within a sentence, <n> stands for a number.
    r"<q>|<doc-sep>|\[NEWLINE\]|__eo[ut]__",  # PreSumm, PRIMERA, and corpora of posts and dialogues
]
_BREAK = re.compile("|".join(_BREAKS))


def _as_lines(text: str) -> str:
    """Marks between sentences end lines. Markup stays: HTML's <s> marks a part of a text, and its <q> is closed."""
    if text.startswith("<") and not _WRAPPED.sub("", text):
        lines = [sentence for _, sentence in _WRAPPED.findall(text)]
    elif len(lines := _BREAK.split(text)) == 1 or "</q>" in text:
        return text
    return "\n".join(filter(None, map(str.strip, lines)))


# Cells that hold turns: a meeting's speakers, or a chat whose last answer is the summary

_SPEAKER_KEYS = ["speaker", "speaker_name", "name", "role", "from", "author", "sender", "user", "speaker_id"]
_SPEAKER_KEYS += ["说话人", "发言人", "角色"]
_WORDS_KEYS = ["content", "value", "text", "utterance", "message", "parts", "body", "sentence", "内容"]
_ROLES = {"system": "system", "developer": "system", "user": "user", "human": "user", "prompter": "user"}
_ROLES |= dict.fromkeys(["assistant", "gpt", "chatgpt", "model", "bot", "ai"], "assistant")
_ROLES |= dict.fromkeys(["tool", "function", "functioncall", "observation"], "tool")
_WRITTEN_CHAT = re.compile(r"\s*Human: .*\n\nAssistant: ", re.DOTALL)  # Anthropic's preference data is one string.
_WRITTEN_ROLE = re.compile(r"(?:\A\s*|\n\n)(Human|Assistant): ")
_THOUGHT = re.compile(rf"\A\s*(?:{REASONING})", re.DOTALL)


class Turn(NamedTuple):
    speaker: str
    words: str
    role: str | None = None  # In a chat: system, user, assistant or tool.
    has_image: bool = False


class Chat(NamedTuple):
    system: str
    prompt: list[Turn]  # All but the system's turns and the answer.
    answer: str  # The assistant's turn, if that is the last.

    @property
    def document(self) -> str:
        return self.prompt[0].words if len(self.prompt) == 1 else as_transcript(self.prompt)


def turns_of(cell: Any) -> list[Turn]:
    """Empty unless the cell is a list of objects that hold words."""
    if not (isinstance(cell, list | tuple) and all(isinstance(item, Mapping) for item in cell)):
        return []
    turns = list(map(_turn, cell))
    return turns if any(turn.words or turn.role for turn in turns) else []


def chat_of(cell: Any) -> Chat | None:
    """None unless every turn has one of a chat's roles."""
    if isinstance(cell, str) and _WRITTEN_CHAT.match(cell):
        _, *parts = _WRITTEN_ROLE.split(cell)
        cell = [{"role": role, "content": words} for role, words in zip(parts[::2], parts[1::2], strict=True)]
    turns = turns_of([cell] if isinstance(cell, Mapping) else cell)
    if not (turns and all(turn.role for turn in turns)):
        return None
    answer = _THOUGHT.sub("", turns.pop().words).strip() if turns[-1].role == "assistant" else ""
    system = "\n\n".join(turn.words for turn in turns if turn.role == "system")
    return Chat(system, [turn for turn in turns if turn.role != "system"], answer)


def as_transcript(turns: Sequence[Turn]) -> str:
    """One line a turn."""
    spoken = (turn for turn in turns if turn.words)
    return "\n".join(f"{turn.speaker}: " * bool(turn.speaker) + " ".join(turn.words.split()) for turn in spoken)


def _turn(item: Mapping[str, Any]) -> Turn:
    # Parquet gives every turn the keys of all, with None for those that it lacks.
    fields = {str(key).lower(): value for key, value in item.items() if value is not None}
    speaker = next((str(fields[key]).strip() for key in _SPEAKER_KEYS if isinstance(fields.get(key), str | int)), "")
    words = next((fields[key] for key in _WORDS_KEYS if key in fields), "")
    role = _ROLES.get(plain_name(str(fields.get("role", fields.get("from")))))
    parts = [part for part in words if isinstance(part, Mapping)] if isinstance(words, list) else []
    return Turn(speaker, _words(words), role, any("image" in str(part.get("type")) for part in parts))


def _words(content: Any) -> str:
    """Content may be a list of parts, of which only the texts are words."""
    if isinstance(content, list | tuple):
        return "\n".join(filter(None, map(_words, content)))
    if isinstance(content, Mapping):
        return "" if content.get("thought") else _words(content.get("text") or "")
    return str(content).strip()
