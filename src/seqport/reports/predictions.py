"""Predictions with their references: how they are scored, and how two lists of them line up."""

from collections.abc import Iterable, Sequence
from statistics import fmean

from seqport.errors import UsageError
from seqport.metrics import Interval, Prediction, Rouge
from seqport.metrics.tokens import Tokenizer

ROUGE_LABELS = {"rouge1": "ROUGE-1", "rouge2": "ROUGE-2", "rougeL": "ROUGE-L", "rougeLsum": "ROUGE-Lsum"}
FEWEST_ROWS = 10  # A bootstrap of fewer is far too sure of itself: that of one row has no width.

RowScores = dict[str, list[float]]


def score_rows(rouge: Rouge, rows: Sequence[Prediction], use_stemmer: bool = True) -> RowScores:
    """Each row's scores times 100, as the results files give them."""
    texts = [row.text for row in rows]
    references = [row.references for row in rows]
    scores = rouge.compute(predictions=texts, references=references, use_stemmer=use_stemmer, use_aggregator=False)
    return {name: [100 * value for value in values] for name, values in scores.items()}


def mean_words(texts: Iterable[str]) -> float:
    """As ROUGE counts them, so each Chinese character is one."""
    words = Tokenizer(chinese_words=False, stem=False)
    return fmean(len(words.tokenize(text)) for text in texts)


def verdict(gap: Interval, rows: int) -> int | None:
    """1 if the second is clearly higher, -1 if the first is, 0 if neither, and None if the rows are too few to tell."""
    if gap.low <= 0 <= gap.high:
        return 0
    return None if rows < FEWEST_ROWS else 1 if gap.low > 0 else -1


def count_empty(rows: Sequence[Prediction]) -> int:
    return sum(not row.text.strip() for row in rows)


def line_up(
    first: Sequence[Prediction], second: Sequence[Prediction], first_name: str, second_name: str
) -> Sequence[Prediction]:
    """The rows of `second` in the order of `first`: by id where both have ids, else as they stand."""
    if len(first) != len(second):
        raise UsageError(
            f"{first_name} has {len(first):,} rows but {second_name} has {len(second):,}. "
            "Both must cover the same rows."
        )
    pairs = zip(first, second, strict=True)
    if all(a.id == b.id or a.id is None or b.id is None for a, b in pairs):
        return second
    by_id = {row.id: row for row in second}
    for row in first:
        if row.id not in by_id:
            raise UsageError(
                f"{first_name} has the id {row.id!r} and {second_name} does not. Both must cover the same rows."
            )
    if len({row.id for row in first}) < len(first):
        raise UsageError(
            f"{first_name} and {second_name} repeat ids and are not in the same order, so their rows "
            "cannot be matched. Give each row an id of its own."
        )
    return [by_id[row.id] for row in first]
