"""What tokenizing did to the data: the account of a dry run, and the warnings of a real run."""

import itertools
import logging
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from seqport import seeding
from seqport.data import legibility
from seqport.data.legibility import CURE, Alphabet
from seqport.data.tokenized import TokenColumn, TokenizedDataset
from seqport.errors import UsageError
from seqport.metrics.base import UNREADABLE
from seqport.metrics.rouge import MOST_TOKENS, words_beyond_the_limit
from seqport.tokenization import Tokenizer
from seqport.wording import aligned

logger = logging.getLogger(__name__)

_ROWS_SHOWN = 2
_CHARACTERS_SHOWN = 400
_UNKNOWN_SAMPLE_ROWS = 2000
_WARN_TRUNCATED = 0.05
_WARN_UNKNOWN = 0.02
_WARN_ALIKE = 0.7
_STOP_UNKNOWN = 0.5


class _Side:
    """The documents or the summaries of one split. Lengths are taken before truncation."""

    def __init__(self, split: str, name: str, dataset: TokenizedDataset, alphabet: Alphabet) -> None:
        column = dataset.sources if name == "documents" else dataset.targets
        rows = np.arange(len(dataset)) if name == "documents" else np.flatnonzero(column.full_lengths)
        lengths = np.asarray(column.full_lengths)[rows]
        self.split = split
        self.name = name
        self.limit_name = column.limit_name if name == "documents" or split == "train" else "val_max_target_length"
        self.rows = len(rows)
        self.percentiles = np.percentile(lengths, [50, 90, 99, 100], method="inverted_cdf").astype(int).tolist()
        self.max_length = column.max_length
        self.long_documents = dataset.long_documents
        may_be_read_whole = name == "documents" and split != "train"
        self.lengths = np.where(np.array(dataset.in_parts, bool), 0, lengths) if may_be_read_whole else lengths
        self.truncated = float(np.sum(self.lengths > column.max_length) / len(rows))
        sample = rows[seeding.permutation(len(rows), "inspection")[:_UNKNOWN_SAMPLE_ROWS]].tolist()
        examples = {row: dataset.examples[row] for row in sample}
        texts = {row: each.text if name == "documents" else each.references[0] for row, each in examples.items()}
        self.unknown = _unknown_share(column, texts, alphabet.lacks)
        self.obstacles = list(map(alphabet.obstacle, examples.values())) if name == "documents" else []


@dataclass(frozen=True)
class DataReport:
    _sides: list[_Side]
    _shared: dict[tuple[str, str], int]  # Rows of the second split whose document is also in the first.
    _samples: list[str]
    _alike: dict[str, float]  # The share of each split's rows that have its commonest document.
    _unscorable: list[str]  # The references that are too long for ROUGE.

    def describe(self) -> str:
        """The whole account, as text for a terminal."""
        table = [["", "rows", "median", "90%", "99%", "longest", "limit", "truncated", "unknown"]]
        for side in self._sides:
            counts = (f"{count:,}" for count in (side.rows, *side.percentiles, side.max_length))
            table.append([f"{side.split} {side.name}", *counts, f"{side.truncated:.1%}", f"{side.unknown:.1%}"])
        lines = ["Lengths in tokens, before truncation", *(f"  {line}" for line in aligned(table))]
        if self._shared:
            lines += ["", "Rows shared between splits"]
            lines += [f"  {first} and {second}: {count:,}" for (first, second), count in self._shared.items()]
        return "\n".join([*lines, "", "As the model will see them", *self._samples])

    def check(self) -> None:
        """Warn of what deserves a look, and stop a run that could learn or score nothing."""
        if self._unscorable:
            raise UsageError(f"ROUGE takes texts of {MOST_TOKENS:,} words at most, and {self._unscorable[0]}. Cut it.")
        for side in self._sides:
            legibility.refuse_if_mostly_unreadable(side.obstacles, f"{side.split} documents")
            # Summaries to predict for are only scored, and ROUGE reads them as text.
            if side.name == "summaries" and side.split != "predict" and side.unknown > _STOP_UNKNOWN:
                raise UsageError(
                    f"{side.unknown:.0%} of the tokens in the {side.split} summaries are unknown to this "
                    f"tokenizer, so the model cannot write them. {CURE}"
                )
        for warning in self._warnings():
            logger.warning("%s", warning)

    def _warnings(self) -> Iterator[str]:
        for side in self._sides:
            rows = f"the {side.split} {side.name}"
            if side.truncated and side.name == "documents":
                yield cut_warning(rows, side.lengths, side.max_length, side.long_documents)
            elif side.truncated > _WARN_TRUNCATED:
                yield (
                    f"{side.truncated:.0%} of {rows} are cut to {side.max_length:,} tokens; the longest has "
                    f"{side.percentiles[-1]:,}. `{side.limit_name}` sets the limit."
                )
            if UNREADABLE in side.obstacles and side.split != "train":
                yield f"The model cannot read some of {rows}. Those get no summary and no score."
            if side.unknown > _WARN_UNKNOWN:
                yield f"{side.unknown:.0%} of the tokens in {rows} are unknown. {CURE}"
        for split, share in self._alike.items():
            if share > _WARN_ALIKE:
                yield (
                    f"{share:.0%} of the {split} rows have one and the same document. If another column holds what "
                    "is to be summarized, name it with `text_column` or `source_template`."
                )
        for (first, second), count in self._shared.items():
            if count and "train" in (first, second):
                yield (
                    f"Rows of {second} whose document is also in {first}: {count:,}. "
                    "Scores will flatter the model unless you remove them."
                )


def cut_warning(documents: str, full_lengths: np.ndarray, limit: int, long_documents: str = "truncate") -> str:
    cut = int(np.sum(full_lengths > limit))
    cure = {
        "windows": "",
        "parts": ". Under `long_documents='parts'`, training reads only that much",
    }.get(long_documents, ", and `long_documents` reads them whole")
    return (
        f"{cut:,} of {documents} ({100 * cut / len(full_lengths):.3g}%) {'is' if cut == 1 else 'are'} cut to {limit:,} "
        f"tokens; the longest has {full_lengths.max():,}. `max_source_length` sets the limit{cure}."
    )


def inspect_data(datasets: Mapping[str, TokenizedDataset], tokenizer: Tokenizer) -> DataReport:
    alphabet, sides = Alphabet(tokenizer), []
    documents: dict[str, list[int]] = {split: [] for split in datasets}
    unscorable = []
    for split, rows in datasets.items():
        present = {"documents": len(rows), "summaries": rows.target_lengths.any()}
        sides += [_Side(split, name, rows, alphabet) for name in present if present[name]]
        for row in rows.examples:
            documents[split] += [hash((row.text, row.images))] if row.text or row.images else []
            for words in filter(None, map(words_beyond_the_limit, row.references if split != "train" else ())):
                unscorable.append(f"the reference of the {split} row with id {row.id!r} has {words:,}")
    shared = {
        (first, second): sum(map(set(documents[first]).__contains__, documents[second]))
        for first, second in itertools.combinations(datasets, 2)
    }
    samples = [line for split, rows in datasets.items() for line in _show(split, rows, tokenizer)]
    alike = {split: max(Counter(texts).values()) / len(texts) for split, texts in documents.items() if texts[2:]}
    return DataReport(sides, shared, samples, alike, unscorable)


def _unknown_share(column: TokenColumn, texts: Mapping[int, str], is_unknown: Callable[[str], bool]) -> float:
    """SentencePiece folds a whole run of unknown characters into one token. Here each of them counts."""
    known = unknown = 0
    for row, text in texts.items():
        tokens = int(column.unknown_counts[row])
        known += int(column.full_lengths[row]) - column.special_tokens - tokens
        if tokens:
            counts = Counter("".join(text.split()))  # A space has no token of its own either.
            characters = sum(count for character, count in counts.items() if is_unknown(character))
            unknown += max(tokens, characters)
    return unknown / max(1, known + unknown)


def _show(split: str, dataset: TokenizedDataset, tokenizer: Tokenizer) -> Iterator[str]:
    for row, features in enumerate(dataset[:_ROWS_SHOWN]):
        yield f"  {split}, id {dataset.examples[row].id!r}"
        for label, key in (("input: ", "input_ids"), ("target:", "labels")):
            if key in features:
                text = tokenizer.decode(features[key].tolist())
                if len(text) > _CHARACTERS_SHOWN:  # The end stays, to show where truncation fell.
                    text = f"{text[: _CHARACTERS_SHOWN - 100]} […] {text[-100:]}"
                # A file's control characters must not reach the terminal.
                yield f"    {label} {''.join(c if c.isprintable() else ascii(c)[1:-1] for c in text)}"
