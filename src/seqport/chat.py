"""Sources for a model without an encoder: a text becomes the user's turn, and a target the model's answer."""

import functools
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from seqport.data.examples import Example
from seqport.data.tokenized import COUNTED_WHOLE, TokenColumn
from seqport.errors import UsageError, explained
from seqport.flags import first_set, flag, json_object
from seqport.inference.prompts import around_a_document
from seqport.tokenization import Tokenizer, marks
from seqport.tokenization.marks import ANSWER, REASONING, REASONING_TAGS, TEMPLATE_OPTIONS, USER

PLAIN_ENDING = "\n\nSummary:\n"  # This ends the prompt of a model that has no chat template.


@dataclass(kw_only=True)
class ChatArguments:
    system_prompt: str | None = flag(
        None, "The system prompt of a chat model. Default: the one it was tuned with, or else its template's."
    )
    image_options: str | None = flag(
        None, "Settings for the model's image processor as JSON, such as the image size. Default: its own."
    )

    def __post_init__(self) -> None:
        if self.image_options:
            json_object("image_options", self.image_options)


class ChatTokenizer:
    """Stands in for the tokenizer, which is `plain`. The spelling of a special token in a text stays text."""

    truncation_side = padding_side = "right"

    def __init__(self, tokenizer: Tokenizer, system_prompt: str = "", sees_images: bool = False) -> None:
        self.plain: Any = tokenizer.plain if isinstance(tokenizer, ChatTokenizer) else tokenizer
        self.system_prompt = system_prompt
        self.sees_images = sees_images
        self.eos_token_id = first_set(marks.end_of_turn(self.plain), self.plain.eos_token_id)
        if self.eos_token_id is None:
            raise UsageError("The tokenizer has no eos_token to end a summary with. Set one in tokenizer_config.json.")
        self.pad_token_id = first_set(self.plain.pad_token_id, self.plain.eos_token_id, self.eos_token_id)
        self._special = re.compile(f"({marks.any_of(marks.special_spellings(self.plain))})")
        self._frames: dict[int, tuple[str, str]] = {}
        self.after_template = self._end_of_thinking()
        self._before_answer = self._space_before_answer()

    @property
    def column_class(self) -> type[TokenColumn]:
        return PromptColumn

    def __getattr__(self, name: str) -> Any:
        if name == "plain" or name.startswith("__"):  # Unpickling asks for these before there is a tokenizer.
            raise AttributeError(name)
        return getattr(self.plain, name)

    def __len__(self) -> int:
        return len(self.plain)

    def __call__(
        self, text: Any = None, *, text_target: Any = None, add_special_tokens: bool = True, **options: Any
    ) -> dict[str, Any]:
        """Lists of ids for a text or for several. With both sides, the targets' are `labels`."""
        if lacking := [name for name in ("truncation", "padding", "return_tensors") if options.get(name)]:
            raise UsageError(f"A chat prompt takes no `{lacking[0]}`. Use a TokenizedDataset, or this one's `plain`.")
        sides = [(text, self.prompt if add_special_tokens else self._as_text)]
        sides += [(text_target, self.answer if add_special_tokens else self._bare_answer)]
        found = [ids(x) if isinstance(x, str) else list(map(ids, x)) for x, ids in sides if x is not None]
        return dict(zip(("input_ids", "labels"), found, strict=False))

    def prompt(self, text: str, images: int = 0) -> list[int]:
        """Each image is one placeholder, which the model's processor expands."""
        before, after = self._frame(images)
        return self._framed(before, "".join(around_a_document(text)), after)

    def ending(self, tail: str, images: int = 0) -> list[int]:
        """The ids that end a prompt whose text ends with `tail`."""
        return self._framed("", tail, self._frame(images)[1])

    def answer(self, text: str) -> list[int]:
        return [*self._bare_answer(self.without_marks(text)), self.eos_token_id]

    def without_marks(self, summary: str) -> str:
        """A summary that has been through the chat template already, as it was before."""
        return self._around_a_summary.sub("", summary)

    def out_of_its_turn(self, document: str) -> str:
        """A document that has been through the chat template already, as it was before, if it is a single turn."""
        found = self._around_a_document.fullmatch(document)
        return found["text"] if found and not self._special.search(found["text"]) else document

    @functools.cached_property
    def _around_a_summary(self) -> re.Pattern[str]:
        tokens = (self.plain.bos_token_id, self.plain.eos_token_id, self.pad_token_id, self.eos_token_id)
        mark = marks.any_of(self.plain.convert_ids_to_tokens([token for token in tokens if token is not None]))
        header = self._endings_of(self._rendered(0).partition(USER)[2])
        return re.compile(rf"\A\s*(?:(?:{header}|{mark}|{REASONING})\s*)+|(?<!\s)(?:\s*(?:{mark}))+\s*\Z", re.DOTALL)

    @functools.cached_property
    def _around_a_document(self) -> re.Pattern[str]:
        before, _, after = self._rendered(0).partition(USER)
        closings = "|".join(map(_loosely, (after, "".join(self._special.split(after)[:2]))))
        return re.compile(rf"(?:{self._endings_of(before)})\s*(?P<text>.*?)(?:{closings})\s*", re.DOTALL)

    def _endings_of(self, frame: str) -> str:
        """A regular expression for the frame from any of its special tokens on."""
        return "|".join(_loosely(frame[token.start() :]) for token in self._special.finditer(frame)) or "(?!)"

    def _bare_answer(self, text: str) -> list[int]:
        return self._as_text(self._before_answer + text)

    def _framed(self, before: str, text: str, after: str) -> list[int]:
        if not self._special.search(text):
            return self._ids(before + text + after)
        *opening, left = self._special.split(before)
        right, *closing = self._special.split(after)
        return self._ids("".join(opening)) + self._as_text(left + text + right) + self._ids("".join(closing))

    def _as_text(self, text: str) -> list[int]:
        return self._ids(text, split_special_tokens=True)

    def _ids(self, text: str, split_special_tokens: bool = False) -> list[int]:
        options = {"add_special_tokens": False, "verbose": False, "split_special_tokens": split_special_tokens}
        return list(self.plain(text, **options)["input_ids"])

    def _frame(self, images: int) -> tuple[str, str]:
        if images not in self._frames:
            rendered = self._rendered(images)
            if rendered.count(USER) != 1 or self.system_prompt.strip() not in rendered:
                raise UsageError("The tokenizer's chat template drops the text or the `system_prompt`. Use another.")
            before, _, after = rendered.partition(USER)
            self._frames[images] = before, after + self.after_template
        return self._frames[images]

    def _end_of_thinking(self) -> str:
        """Some templates open a block of reasoning whatever they are asked, and that would pass for the summary."""
        opened = re.search(rf"({marks.any_of(REASONING_TAGS)})(\s*)\Z", self._rendered(0))
        return f"\n\n{REASONING_TAGS[opened[1]]}\n\n".removeprefix(opened[2]) if opened else ""

    def _space_before_answer(self) -> str:
        """Some templates end the prompt with "Assistant:", and put a space before the answer."""
        between = self._rendered(0, ANSWER).partition(ANSWER)[0].removeprefix(self._rendered(0))
        return between if between.isspace() and not self.after_template else ""

    def _rendered(self, images: int, answer: str = "") -> str:
        if not self.plain.chat_template:
            if images:
                raise UsageError("The tokenizer has no chat template to say where images go. Use an instruct model.")
            starts = self.plain("a")["input_ids"][0] == self.plain.bos_token_id
            turns = "\n\n".join(filter(None, [self.system_prompt, USER]))
            return (self.plain.bos_token if starts else "") + turns + PLAIN_ENDING + answer
        texts = {"system": self.system_prompt, "user": USER, "assistant": answer}
        messages = [self._message(role, text, images * (role == "user")) for role, text in texts.items() if text]
        with explained("The tokenizer's chat template fails", "If it has no system turn, leave `system_prompt` out."):
            options = {"tokenize": False, "add_generation_prompt": not answer, **TEMPLATE_OPTIONS}
            return str(self.plain.apply_chat_template(messages, **options))

    def _message(self, role: str, text: str, images: int) -> dict[str, Any]:
        parts: Sequence[Any] = [*[{"type": "image"}] * images, {"type": "text", "text": text}]
        return {"role": role, "content": parts if self.sees_images else text}


def _loosely(text: str) -> str:
    """A regular expression for this text, whatever reading a file has done to its white space."""
    return r"\s*".join(map(re.escape, text.split()))


_MOST_CHARACTERS_A_TOKEN = 20  # No document averages more, so the text beyond that need not be tokenized.


@dataclass(frozen=True)
class Prompt:
    head: str
    document: str
    tail: str
    images: int

    def __len__(self) -> int:
        return len(self.head) + len(self.document) + len(self.tail)


class PromptColumn(TokenColumn):
    """A data set's sources as chat prompts. Only the document is ever cut."""

    keeps_tails = True

    def text_of(self, prefix: str, row: Example) -> Prompt:
        start, end = row.span
        head, question = around_a_document(prefix + row.text[:start])
        document = self._tokenizer.out_of_its_turn(row.text[start:end])
        return Prompt(head, document, row.text[end:] + question, len(row.images))

    def tokenize(self, texts: Sequence[Any], largest_id: int) -> dict[str, np.ndarray]:
        rows, counts = [], []
        for prompt in texts:
            read = prompt.document[: max(COUNTED_WHOLE, _MOST_CHARACTERS_A_TOKEN * self.max_length)]
            ids = self._tokenizer.prompt(prompt.head + read + prompt.tail, prompt.images)
            share = len(read) / len(prompt.document) if read else 1.0
            counts.append((len(ids) / share, ids[self.leading : len(ids) - self.trailing].count(self._unknown_id)))
            rows.append(ids if len(ids) <= self.max_length else self._shortened(ids, prompt))
        return self._arrays(rows, counts, largest_id)

    def check_room(self, instruction: str) -> None:
        """Each row is checked as it is cut, with its own fields and images."""

    def _shortened(self, ids: list[int], prompt: Prompt) -> list[int]:
        if (needed := len(self._tokenizer.prompt(prompt.head + prompt.tail, prompt.images))) + 1 >= self.max_length:
            raise UsageError(
                f"The instruction and the chat template take {needed:,} tokens, which leaves the document "
                f"{prompt.document[:40]!r} no room in `{self.limit_name}={self.max_length}`. Raise that."
            )
        ending = self._tokenizer.ending(prompt.tail, prompt.images)
        return ids[: self.max_length - len(ending)] + ending

    def _count_special_tokens(self) -> tuple[int, int]:
        """A text's first token may take in the template's last space, so two texts show where the template ends."""
        first, second = self._tokenizer.prompt("a"), self._tokenizer.prompt("1 2")
        pairs = (zip(first[::way], second[::way], strict=False) for way in (1, -1))
        leading, trailing = (len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], x))) for x in pairs)
        return leading, trailing
