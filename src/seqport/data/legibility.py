"""Which texts a model has nothing to go by in. It would invent their summaries, so they get none."""

import functools
import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from seqport.backends import on_host
from seqport.chinese import CHINESE_CHARACTER
from seqport.data import datasets
from seqport.data.examples import Example
from seqport.data.tokenized import TokenizedDataset
from seqport.errors import UsageError
from seqport.metrics.base import FAILED, NO_ANSWER, NO_TEXT, UNREADABLE
from seqport.metrics.flaws import words_of
from seqport.tokenization import Tokenizer, decode_summaries

logger = logging.getLogger(__name__)

CURE = "Choose a model made for this language, or add its letters with `seqport extend-vocabulary` and tune the model."
_SAMPLED_ROWS = 1000
_PLAIN_CHINESE = "市政府昨天宣布这座桥将在下周关闭进行维修"


class Alphabet:
    """The letters that a vocabulary has. Counting tokens would hide the others, for a whole run of them is one."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self.lacks = functools.cache(self._lacks)

    def can_read(self, text: str) -> bool:
        """Whether half of its words are spelt in known letters. T5 has most Russian letters, but few such words.

        A word weighs its bytes, so that Chinese is not outweighed by the English terms in it.
        """
        if not any(self.lacks(letter) for letter in set(text) if letter.isalpha()):
            return True
        words = words_of(text)
        spoilt = [word for word in words if any(map(self.lacks, filter(str.isalpha, word)))]
        return 2 * len("".join(spoilt).encode()) <= len("".join(words).encode())

    def obstacle(self, row: Example | Mapping[str, Any], prefix: str = "") -> str:
        """Why the row cannot be summarized, or "" if it can. A row of token ids may begin with `prefix`."""
        if isinstance(row, Example):
            if row.failure:
                return FAILED
            document = row.text[slice(*row.span)]
            if not has_words(document):
                return "" if row.images else NO_TEXT
            return "" if self.can_read(document) else UNREADABLE
        if "input_ids" not in row or row.get("images"):
            return ""
        ids = on_host(row["input_ids"])
        ids = (ids[on_host(row["attention_mask"]) != 0] if "attention_mask" in row else ids).tolist()
        text = decode_summaries(self._tokenizer, [ids])[0].removeprefix(prefix.strip())
        # An unknown id may be only an emoji or a quotation mark, so they must far outnumber the words.
        is_mostly_unknown = ids.count(self._tokenizer.unk_token_id) > 2 * len(words_of(text))
        return UNREADABLE if is_mostly_unknown else "" if text.strip() else NO_TEXT

    def _lacks(self, character: str) -> bool:
        ids = self._tokenizer(character, add_special_tokens=False)["input_ids"]
        if ids and self._tokenizer.unk_token_id not in ids:
            return False
        # A vocabulary of whole words has letters that are no token by themselves.
        return not (character.isascii() and character.lower() in self._letters_in_words)

    @functools.cached_property
    def _letters_in_words(self) -> set[str]:
        return set("".join(self._tokenizer.get_vocab()).lower())


class Literacy(Alphabet):
    """What a judge can read. A vocabulary of bytes spells Chinese too, though its model has never learned any."""

    def __init__(self, tokenizer: Tokenizer, model_type: str | None) -> None:
        super().__init__(tokenizer)
        tokens = len(tokenizer(_PLAIN_CHINESE, add_special_tokens=False)["input_ids"])
        self._knows_chinese = "qwen" in (model_type or "") or tokens < 1.3 * len(_PLAIN_CHINESE)

    def _lacks(self, character: str) -> bool:
        return super()._lacks(character) or bool(CHINESE_CHARACTER.match(character) and not self._knows_chinese)


def has_words(text: str) -> bool:
    return any(map(str.isalnum, text))


def are_examples(rows: datasets.Dataset) -> bool:
    is_a_list = isinstance(rows, Sequence) and not isinstance(rows, TokenizedDataset)
    return is_a_list and (len(rows) == 0 or isinstance(rows[0], Example))


def rows_of(dataset: datasets.Dataset) -> Any:
    """A data set's rows as examples if it has kept their texts, and otherwise as token ids."""
    return dataset.examples if isinstance(dataset, TokenizedDataset) else dataset


def sample(rows: Sequence[Any]) -> list[Any]:
    return list(datasets.spread_over(rows, _SAMPLED_ROWS))


def check(
    dataset: datasets.Dataset, tokenizer: Tokenizer | None, prefix: str = "", is_for_training: bool = False
) -> None:
    """Refuse a data set most of whose texts cannot be read or, for training, most of whose summaries."""
    if tokenizer is None or not (are_examples(dataset) or datasets.is_indexed(dataset)):
        return
    alphabet, rows = Alphabet(tokenizer), sample(rows_of(dataset))
    refuse_if_mostly_unreadable(alphabet.obstacle(row, prefix) for row in rows)
    if is_for_training:
        summaries = (Example(0, text) for row in rows for text in getattr(row, "references", ())[:1])
        refuse_if_mostly_unreadable(map(alphabet.obstacle, summaries), "summaries")


def refuse_if_mostly_unreadable(
    obstacles: Iterable[str], texts: str = "documents", reader: str = "The model", cure: str = CURE
) -> None:
    counts = Counter(obstacles)
    if counts[UNREADABLE] > counts[""]:
        share = counts[UNREADABLE] / (counts[UNREADABLE] + counts[""])
        raise UsageError(f"{reader} cannot read {share:.0%} of the {texts}: its vocabulary lacks their letters. {cure}")


def account(obstacles: Counter[str]) -> None:
    """At the end of a job, warn of the documents that got no summary, or fail if too few got one."""
    refuse_if_mostly_unreadable(obstacles.elements())
    if obstacles[NO_ANSWER] and not obstacles[""]:
        raise UsageError("The model gave no usable answer for any document: it refused, failed or wrote nothing.")
    if count := obstacles[NO_ANSWER]:
        logger.warning("The model gave no usable answer for %d of %d documents.", count, obstacles.total())
    if count := obstacles[UNREADABLE]:
        logger.warning("The model cannot read %d of %d documents, so those have no summary.", count, obstacles.total())
