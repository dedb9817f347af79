"""One side of a data set as token ids, stored end to end."""

import functools
import hashlib
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from seqport.data.examples import Example
from seqport.errors import UsageError

COUNTED_WHOLE = 200_000  # characters. Of a longer text only what is kept is tokenized, and its length is estimated.
_SPARE_TOKENS = 256  # beyond those kept, so that where the text was cut changes none of them


class TokenColumn:
    """The sources or the targets of a data set: truncated ids, and counts taken before truncation."""

    keeps_tails = False  # what follows the document in a source that is cut

    def __init__(self, tokenizer: Any, argument: str, max_length: int, limit_name: str) -> None:
        self.max_length = max_length
        self.limit_name = limit_name
        self._encode = functools.partial(_encode, tokenizer, argument)
        self._unknown_id = tokenizer.unk_token_id
        self._cuts_left = tokenizer.truncation_side == "left"
        self.leading, self.trailing = self._count_special_tokens()
        self.special_tokens = self.leading + self.trailing
        if max_length <= self.special_tokens:
            raise UsageError(
                f"`{limit_name}={max_length}` leaves no room for text beside the tokenizer's special tokens. "
                f"Raise it above {self.special_tokens}."
            )

    def text_of(self, prefix: str, row: Example) -> Any:
        """What `tokenize` takes of a source."""
        return prefix + row.text

    def hold(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Those that `tokenize` gave, each joined over all rows."""
        self._ids = arrays["ids"]
        self.lengths = arrays["lengths"]
        self.offsets = np.append(0, self.lengths.cumsum())
        self.full_lengths = arrays["full_lengths"]
        self.unknown_counts = arrays["unknown_counts"]

    def __getitem__(self, index: int) -> np.ndarray:
        return self._ids[self.offsets[index] : self.offsets[index + 1]].astype(np.int64)

    def tokenize(self, texts: Sequence[str | None], largest_id: int) -> dict[str, np.ndarray]:
        """None stands for a row without this side. An id takes two bytes, unless these or `largest_id` need four."""
        usual = [text for text in texts if text is not None and len(text) <= COUNTED_WHOLE]
        encoded = iter(self._encode(usual) if usual else [])
        rows, counts = [], []
        for text in texts:
            if text is not None and len(text) > COUNTED_WHOLE:
                ids, share = self._part_of(text)
            else:
                ids, share = [] if text is None else next(encoded), 1.0
            unknown = ids[self.leading : len(ids) - self.trailing].count(self._unknown_id)
            counts.append((len(ids) / share, unknown / share))
            rows.append(self._cut(ids))
        return self._arrays(rows, counts, largest_id)

    def _arrays(
        self, rows: list[list[int]], counts: Sequence[tuple[float, float]], largest_id: int
    ) -> dict[str, np.ndarray]:
        full_lengths, unknown_counts = np.array(counts, np.int64).reshape(-1, 2).T
        flat = np.fromiter(itertools.chain.from_iterable(rows), np.uint32)
        found: dict[str, np.ndarray] = {"ids": flat.astype(np.uint16) if flat.max(initial=largest_id) < 2**16 else flat}
        found["full_lengths"] = full_lengths
        return found | {"lengths": np.array(list(map(len, rows)), np.int64), "unknown_counts": unknown_counts}

    def ids_of(self, text: str) -> list[int]:
        """As a row would hold them."""
        return self._cut(self._encode([text])[0])

    def count(self, text: str) -> int:
        """Its tokens, with the special ones."""
        return len(self._encode([text])[0])

    def check_room(self, instruction: str) -> None:
        """An instruction that fills the limit would give every row the same source."""
        if instruction.strip() and (needed := self.count(instruction.rstrip())) >= self.max_length:
            raise UsageError(
                f"The prefix and the template take {needed:,} tokens, which leaves a document no room in the "
                f"{self.max_length:,} that the model reads at once. Shorten `source_prefix`, or raise "
                f"`{self.limit_name}` or, for parts, `window_length`."
            )

    def head_length(self, ids: np.ndarray, head: str) -> int:
        """How many of a row's first tokens are special, or belong to this beginning of its text."""
        [own] = self._encode([head.rstrip()], add_special_tokens=False)
        pairs = zip(own, ids[self.leading :], strict=False)
        return self.leading + sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))

    def digest(self) -> bytes:
        digest = hashlib.sha256(np.asarray(self.offsets, dtype="<i8").tobytes())
        for start in range(0, len(self._ids), 1 << 20):
            digest.update(np.asarray(self._ids[start : start + (1 << 20)], dtype="<u4").tobytes())
        return digest.digest()

    def _part_of(self, text: str) -> tuple[list[int], float]:
        """The ids of enough of it, and the share of its characters that they cover."""
        reach = COUNTED_WHOLE
        while True:
            [ids] = self._encode([text[-reach:] if self._cuts_left else text[:reach]])
            if reach >= len(text) or len(ids) > self.max_length + _SPARE_TOKENS:
                return ids, min(1.0, reach / len(text))
            reach *= 2

    def _cut(self, ids: list[int]) -> list[int]:
        """Cutting here, not in the tokenizer, gives both lengths for one pass and leaves it no settings."""
        if (excess := len(ids) - self.max_length) > 0:
            start = self.leading if self._cuts_left else len(ids) - self.trailing - excess
            del ids[start : start + excess]
        return ids

    def _count_special_tokens(self) -> tuple[int, int]:
        """How many the tokenizer puts before a text, and how many after it."""
        [framed], [bare] = self._encode(["a b"]), self._encode(["a b"], add_special_tokens=False)
        added = len(framed) - len(bare)
        leading = next(start for start in range(added + 1) if framed[start : start + len(bare)] == bare)
        return leading, added - leading


def _encode(tokenizer: Any, argument: str, texts: list[str], **options: Any) -> list[list[int]]:
    quiet = {"return_attention_mask": False, "return_token_type_ids": False, "verbose": False}
    return tokenizer(**{argument: texts}, **quiet, **options)["input_ids"]
