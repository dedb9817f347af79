"""Generated ids to the text that is scored and saved."""

import functools
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Protocol

from seqport.chinese import remove_stray_spaces
from seqport.tokenization.marks import after_reasoning, end_of_turn, is_bert
from seqport.tokenization.saving import make_portable
from seqport.tokenization.wordpiece import close_up_punctuation

_PEGASUS_LINE_BREAK = "<n>"
# The blanks of pretraining, where they are ordinary pieces and not special tokens: one of them, and their pattern.
_SENTINELS = {"▁<extra_id_0>": re.compile(r" ?<extra_id_\d+>"), "extra99": re.compile(r" ?\bextra\d{1,2}\b")}


class Tokenizer(Protocol):
    """A tokenizer of transformers, or one that stands in for it."""

    pad_token_id: Any
    unk_token_id: Any
    model_max_length: int
    all_special_ids: list[int]

    def __call__(self, *texts: Any, **options: Any) -> Any: ...
    def __len__(self) -> int: ...
    def __getattr__(self, name: str) -> Any: ...
    def __setattr__(self, name: str, value: Any) -> None: ...
    def decode(self, ids: Sequence[int], /, **options: Any) -> str: ...
    def get_vocab(self) -> dict[str, int]: ...
    def save_pretrained(self, folder: str, /) -> Any: ...


def decode_summaries(tokenizer: Tokenizer, rows: Iterable[Sequence[int]]) -> list[str]:
    """Clean text for each row of ids, with any transformers tokenizer. Ids that are no token are skipped."""
    is_chat, end = bool(getattr(tokenizer, "chat_template", None)), end_of_turn(tokenizer)

    def summary(row: Sequence[int]) -> str:
        ids = _real_ids(tokenizer, row)
        while ids and ids[-1] in (end, tokenizer.pad_token_id):  # The end of a turn need not be marked as special.
            ids.pop()
        text = after_reasoning(tokenizer, ids) if is_chat else None
        return _clean(tokenizer, tokenizer.decode(ids, skip_special_tokens=True) if text is None else text).strip()

    return list(map(summary, rows))


class CleanDecoding:
    """Mixed into a tokenizer: `decode` skips -100, and gives clean text when it skips special tokens."""

    def save_pretrained(self, save_directory: str | Path, *arguments: Any, **options: Any) -> Any:
        written = super().save_pretrained(save_directory, *arguments, **options)  # type: ignore[misc]
        make_portable(Path(save_directory))
        return written

    def _decode(self, token_ids: int | list[int], skip_special_tokens: bool = False, **kwargs: Any) -> str:
        if isinstance(token_ids, list | tuple):
            token_ids = _real_ids(self, token_ids)
        text = super()._decode(token_ids, skip_special_tokens=skip_special_tokens, **kwargs)  # type: ignore[misc]
        return _clean(self, text) if skip_special_tokens else text


def with_clean_decoding(tokenizer: Any) -> Any:
    """Move this one tokenizer to a subclass with `CleanDecoding`. Its own class is left as it is."""
    if not isinstance(tokenizer, CleanDecoding):
        base: type = type(tokenizer)
        tokenizer.__class__ = _clean_subclass(base)
    return tokenizer


@functools.cache
def _clean_subclass(base: type) -> type:
    def reduce(tokenizer: Any) -> tuple[Any, ...]:
        # Pickle cannot import a class made here, so it is told how to make it again.
        state = tokenizer.__getstate__() if hasattr(tokenizer, "__getstate__") else vars(tokenizer)
        return _blank_tokenizer, (base,), state

    # `save_pretrained` records the class's name, which must remain one that transformers knows.
    return type(base.__name__, (CleanDecoding, base), {"__reduce__": reduce, "__module__": base.__module__})


def _blank_tokenizer(base: type) -> Any:
    return object.__new__(_clean_subclass(base))


def _real_ids(tokenizer: Any, ids: Iterable[int]) -> list[int]:
    """-100 pads labels and predictions, and a model may have more rows than its tokenizer has tokens."""
    # A fast tokenizer skips ids that it does not know, and is slow to count those that it does.
    limit = 1 << 32 if tokenizer.is_fast else max(len(tokenizer), tokenizer.vocab_size)
    return [index for index in map(int, ids) if 0 <= index < limit]


def _clean(tokenizer: Any, text: str) -> str:
    for piece, sentinel in _SENTINELS.items():
        if sentinel.search(text) and _knows(tokenizer, piece):
            text = sentinel.sub("", text).lstrip()
    if _knows(tokenizer, _PEGASUS_LINE_BREAK):
        text = re.sub(f" *{_PEGASUS_LINE_BREAK} *", "\n", text)
    if is_bert(tokenizer):
        text = close_up_punctuation(text)
    closed_up = remove_stray_spaces(text)
    return text if closed_up == text or _gives_back(tokenizer, closed_up) else closed_up


def _gives_back(tokenizer: Any, text: str) -> bool:
    """Whether the text survives encoding and decoding. If so, any space that is decoded was the model's choice."""
    ids = tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]
    return tokenizer.decode(ids).split() == text.split()


def _knows(tokenizer: Any, token: str) -> bool:
    return tokenizer.convert_tokens_to_ids(token) not in (None, tokenizer.unk_token_id)
