"""Decide by their names which columns hold the document, the summaries and the id."""

import logging
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from seqport.errors import UsageError

logger = logging.getLogger(__name__)


def _tiers(*tiers: str) -> list[set[str]]:
    return [set(tier.split()) for tier in tiers]


# A name of an earlier tier wins: beside "text" and "summary", "source" is a newspaper and "title" a title.
_TEXT_NAMES = _tiers(
    "text texts article articles document documents dialogue dialog content contents body fulltext"
    " sourcetext shorttext inputtext articletext articlebody maintext originaltext"
    " 正文 文本 原文 内容 內容 文章 文档 文檔 全文 对话 對話 文章内容 文章內容"
    " 新闻内容 新聞內容 新闻正文 新聞正文",
    "source src input inputs doc story passage transcript conversation report 新闻 新聞 输入 輸入",
    "transcripts meetingtranscript meetingtranscripts turns utterances utt",
)
_SUMMARY_NAMES = _tiers(
    "summary summaries highlights highlight target targets tgt tldr summarization targettext summarytext"
    " referencesummary 摘要 总结 總結 概要 简介 簡介 参考摘要 參考摘要",
    "abstract abst abstracttext",
    "title headline label labels output reference references 标题 標題 题目 題目 标签 標籤 输出 輸出"
    " 新闻标题 新聞標題 文章标题 文章標題",
)
_ID_NAMES = _tiers("id 编号 編號", "uid uuid guid docid documentid articleid paperid fname idx 序号 序號")
# Papers come as an abstract and a title, and then the abstract is the document.
_ABSTRACT_NAMES = _tiers("abstract abst 摘要")
# Instruction data has the document in its prompt, unless another column holds that.
_INSTRUCTION_NAMES = _tiers("instruction 指令")
_SYSTEM_NAMES = _tiers("system systemprompt")
_QUESTION_NAMES = _tiers("prompt query question 问题 問題")
_ANSWER_NAMES = _tiers("completion response answer 回答")
_CHAT_NAMES = _tiers("messages conversations chat chosen")  # These mark a header. What the cells hold decides the rest.
SUMMARY_LISTS = ["references", "sentences"]
_LONGEST_NAME = 500  # A survey names its columns with whole questions.


@dataclass(frozen=True)
class Columns:
    text: str
    summaries: tuple[str, ...]
    id: str | None
    fields: tuple[str, ...] = ()  # The column for each field of the template.
    holds_answer: bool = False  # The text is a chat, and its last answer is no part of the document.
    instructions: tuple[str, ...] = ()  # These are read before the text.
    unread: tuple[str, ...] = ()  # These may say what to summarize, or may be no part of the source.

    def __str__(self) -> str:
        summaries = f"summaries from {', '.join(map(repr, self.summaries))}" if self.summaries else "no summaries"
        sources = [*self.instructions, *(self.fields or [self.text])]
        ids = f", ids from {self.id!r}" if self.id else ""
        return f"text from {listed(sources)}, {summaries}{ids}"


class Chats(NamedTuple):
    """A table's columns of chats, by what their cells hold."""

    asking: tuple[str, ...] = ()  # They have a user's turn.
    answered: tuple[str, ...] = ()  # They end with the assistant's.
    long: tuple[str, ...] = ()  # They have several turns before that, so they may be dialogues to summarize.


NO_CHATS = Chats()


@dataclass(frozen=True)
class ColumnRequest:
    """The columns that the user named. The others are found by their usual names."""

    text: str | None = None
    summary: str | None = None
    id: str | None = None
    need_summaries: bool = True
    summary_lists: str | None = None  # What a list in the summary column holds: "references" or "sentences".

    def __post_init__(self) -> None:
        if self.summary_lists not in (None, *SUMMARY_LISTS):
            raise UsageError(f"`summary_lists` must be {' or '.join(SUMMARY_LISTS)}, not {self.summary_lists!r}.")

    @property
    def fields(self) -> list[str]:
        """The fields of the source's template. "text" stands for the text column, whatever that is called."""
        return []

    def header_score(self, cells: Sequence[str]) -> int:
        """How much a row looks like the header: 0 unless it names a text column."""
        if any(len(cell) > _LONGEST_NAME for cell in cells):
            return 0
        texts, summaries, ids = self._candidates([cell for cell in cells if cell])
        return 1 + bool(summaries) + bool(ids) if texts or (not self.text and _usual(cells, _CHAT_NAMES)) else 0

    def choose(self, names: Sequence[str], source: str, chats: Chats = NO_CHATS) -> Columns:
        texts, summaries, ids = self._candidates(names)
        says_where_from = chats.asking and texts == named(names, "source") and not set(texts) & set(chats.asking)
        if not self.text and (not texts or says_where_from):  # A preferred chat has its own prompt.
            texts = [name for name in summaries if name in chats.asking] or list(chats.asking)
        if not self.summary:
            summaries = _with_answers(texts, summaries, chats)
        for field in self.fields:
            if field != "text" and len(named(names, field)) != 1:
                raise UsageError(
                    f"{source} has no column {field!r} for `source_template`. Its columns are {listed(names)}. "
                    "A tuned model brings its own template; `source_template=''` turns that off."
                )
        if len(texts) != 1:
            raise _unsettled(source, "text", self.text, texts, names)
        if self.id and len(ids) != 1:
            raise _unsettled(source, "id", self.id, ids, names)
        if texts == summaries and texts[0] not in chats.answered:
            raise UsageError(f"`text_column` and `summary_column` both name {texts[0]!r} in {source}. Change one.")
        if len(summaries) != 1 and not _are_numbered(summaries):
            problem = _unsettled(source, "summary", self.summary, summaries, names)
            if self.need_summaries:
                raise problem
            if summaries or self.summary:
                logger.warning("%s Going on without references.", problem)
            summaries = []
        fields = tuple(texts[0] if field == "text" else named(names, field)[0] for field in self.fields)
        [text] = texts
        holds_answer = text in summaries or (text in chats.asking and not summaries and not _is_dialogue(text, chats))
        columns = Columns(text, tuple(summaries), ids[0] if len(ids) == 1 else None, fields, holds_answer)
        is_chosen = self.text or set(self.fields) - {"text"}  # The user has said which columns the model reads.
        return columns if is_chosen else _with_instructions(columns, names, text in chats.asking)

    @property
    def names_by_place(self) -> bool:
        """Whether the user has said that there is no header, by naming a column as column1."""
        return any(map(is_by_place, (self.text, *self.fields)))

    def summaries_among(self, names: Sequence[str]) -> tuple[str, ...]:
        """The summary columns of a table that needs no documents. Beside a title, an abstract is still the document."""
        found = self._candidates(names)[1] or ([] if self.summary else _usual(names, _SUMMARY_NAMES))
        return tuple(found) if len(found) == 1 or _are_numbered(found) else ()

    def id_among(self, names: Sequence[str]) -> str | None:
        found = named(names, self.id) or _usual(names, _ID_NAMES)
        return found[0] if len(found) == 1 else None

    def _candidates(self, names: Sequence[str]) -> tuple[list[str], list[str], list[str]]:
        # A template that has no {text} needs no text column, and its first field stands in for one.
        text = self.text or (self.fields[0] if self.fields and "text" not in self.fields else None)
        named_text = named(names, text)
        named_summary = named(names, self.summary)
        named_id = named(names, self.id)
        in_template = [name for field in self.fields if field != "text" for name in named(names, field)]
        free = [name for name in names if name not in named_text + named_summary + named_id + in_template]
        ids = named_id if self.id else _usual(free, _ID_NAMES)
        texts = named_text if text else _usual(free, _TEXT_NAMES)
        if not text and (instructions := _usual(free, _INSTRUCTION_NAMES)):
            # Alpaca's column "text" is the whole prompt, with its answer.
            texts = named(free, "input") or texts or named(free, "context") or instructions
        may_be_abstract = not texts and not text
        if may_be_abstract:
            texts = _usual(free, _ABSTRACT_NAMES)
        rest = [name for name in free if name not in texts + ids]
        summaries = named_summary if self.summary else _usual(rest, _SUMMARY_NAMES)
        if may_be_abstract and not summaries:
            texts = []  # It may as well be the summary of a column that is missing or that we do not know.
        if not (texts or text):
            texts = [name for name in named(free, "prompt") if name not in summaries]
        if not (summaries or self.summary) and any(map(_is_prompt, names)):
            summaries = _usual(rest, _ANSWER_NAMES)
        return texts, summaries, ids


def is_by_place(name: str | None) -> bool:
    return bool(re.fullmatch(r"column\d+", name or ""))


def _is_prompt(name: str) -> bool:
    return _stem(name) in {"prompt", *_INSTRUCTION_NAMES[0]}


def _with_instructions(columns: Columns, names: Sequence[str], is_chat: bool) -> Columns:
    others = [name for name in names if name not in (columns.text, *columns.summaries)]
    instructions = _usual(others, _INSTRUCTION_NAMES)
    if instructions or is_chat or _is_prompt(columns.text):  # Elsewhere, a "system" is what a ticket is about.
        instructions = _usual(others, _SYSTEM_NAMES) + instructions
    # Beside a chat, a prompt only repeats a turn. A template has left it out on purpose.
    unread = [] if is_chat or columns.fields else _usual(others, _QUESTION_NAMES)
    return replace(columns, instructions=tuple(instructions), unread=tuple(unread))


def _is_dialogue(name: str, chats: Chats) -> bool:
    """Whether all the turns of a column's chats are the document, and the last is no summary."""
    return name in chats.long or (bool(_usual([name], _TEXT_NAMES[:1])) and name != "contents")  # That is Gemini's.


def _with_answers(texts: list[str], summaries: list[str], chats: Chats) -> list[str]:
    """The columns that may hold the summary. A chat's answer is one, unless a column is plainly named as that."""
    answers = [name for name in chats.answered if not _is_dialogue(name, chats)]
    own = [name for name in answers if name in texts]
    if not summaries:
        return own or answers
    return summaries if _usual(summaries, _SUMMARY_NAMES[:2]) else list(dict.fromkeys(own + summaries))


def plain_name(name: str) -> str:
    """A name without its case, width, spaces and punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def _stem(name: str) -> str:
    """A plain name without the remark or number that ends it, as in 'Text (required)' and 'summary_2'."""
    return plain_name(re.split(r"[(（\[]", name)[0]).rstrip("0123456789")


def named(names: Sequence[str], wanted: str | None) -> list[str]:
    if not wanted:
        return []
    if wanted in names:
        return [wanted]
    return [name for name in names if plain_name(name) == plain_name(wanted) != ""]


def _usual(names: Sequence[str], tiers: list[set[str]]) -> list[str]:
    stems = {name: _stem(name) for name in names}
    for tier in tiers:
        if found := [name for name in names if stems[name] in tier]:
            return found
    return []


def _are_numbered(names: Sequence[str]) -> bool:
    """Whether these are several references, as summary1 and summary2 are."""
    return len(set(map(_stem, names))) == 1 and all(name[-1].isdigit() for name in names[1:])


def listed(names: Iterable[str], most: int = 12) -> str:
    shown = [repr(name if len(name) <= 30 else name[:30] + "…") for name in names]
    return ", ".join(shown[:most]) + (", …" if len(shown) > most else "")


def _unsettled(
    source: str, role: str, wanted: str | None, candidates: Sequence[str], names: Sequence[str]
) -> UsageError:
    argument = f"`{role}_column`"
    if candidates:
        return UsageError(
            f"{source} has several columns that may hold the {role}: {listed(candidates)}. Choose one with {argument}."
        )
    lack = f"no column {wanted!r}" if wanted else f"no column with a usual name for the {role}"
    return UsageError(f"{source} has {lack}. Its columns are {listed(names)}. Name one with {argument}.")
