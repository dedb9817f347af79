"""One summary of many documents. Each gets an equal share of it, or a model would write of the first ones alone."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from seqport.data import Example
from seqport.data.examples import Mapped, WholeFile
from seqport.data.legibility import has_words
from seqport.errors import UsageError
from seqport.inference import predict
from seqport.inference.predicting import AnyWriter
from seqport.metrics.base import Judge, Prediction
from seqport.metrics.length import Limit
from seqport.metrics.terms import terms_of

WORDS_A_DOCUMENT, MOST_WORDS, MOST_SHARES = 40, 600, 30  # by default
FEWEST_WORDS_A_SHARE = 12
COMBINED = "combined"  # its id

Share = tuple[Prediction, Sequence[Example]]  # a part of the summary, and the documents that it speaks for


class Combination:
    def __init__(self, writer: AnyWriter, documents: Sequence[Example], limit: Limit) -> None:
        """`limit` is for the whole summary. Where it is silent, the writer's own holds for each share."""
        self._documents = documents
        count = max(1, sum(has_words(row.as_read) or bool(row.images) for row in documents))
        most = MOST_SHARES if not limit else limit.sentences or count
        self._shares = min(count, most, max(1, limit.words // FEWEST_WORDS_A_SHARE) if limit.words else count)
        if not limit and count > 1:
            saved = writer.task.max_words * self._shares
            limit = Limit(min(WORDS_A_DOCUMENT * count, MOST_WORDS, saved or MOST_WORDS))
        self._of_a_share = writer.within(Limit(limit.words // self._shares, limit.sentences // self._shares))
        self._has_groups = count > self._shares
        self.writer = writer if self._has_groups else self._of_a_share  # It is for each document's own summary.

    def shares(self, summaries: Sequence[Prediction], judge: Judge | None = None) -> list[Share]:
        """From each document's summary. If there are more documents than shares, those that are alike get one."""
        if not (written := [place for place, summary in enumerate(summaries) if has_words(summary.text)]):
            raise UsageError("None of the documents has got a summary, so there is nothing to combine.")
        groups = [[place] for place in written]
        found = [summaries[place] for place in written]
        if self._has_groups:
            groups = [[written[n] for n in group] for group in _alike([row.text for row in found], self._shares)]
            rows = [self._as_one(self._documents[group[0]], (summaries[n].text for n in group)) for group in groups]
            task = self._of_a_share.task
            writer = replace(self._of_a_share, task=replace(task, long_documents="parts") if task.cuts_rows else task)
            found = [row for stretch in predict(writer, rows, judge=judge) for row in stretch.predictions]
        by_text: dict[str, tuple[Prediction, list[int]]] = {}  # What two documents say alike is said once.
        for summary, group in zip(found, groups, strict=True):
            by_text.setdefault(summary.text, (summary, []))[1].extend(group)
        return [(summary, Mapped(self._documents.__getitem__, group)) for summary, group in by_text.values()]

    @staticmethod
    def _as_one(first: Example, summaries: Iterable[str]) -> Example:
        start, end = first.span
        text = first.text[:start] + "\n".join(summaries) + first.text[end:]
        return replace(first, text=text, original=text, references=(), images=(), file=WholeFile())


def _alike(texts: Sequence[str], count: int) -> Iterator[list[int]]:
    """So many groups of their places, each with its most typical text first.

    Each next group forms around the text that is least like all groups so far, so that a rare subject keeps its say.
    """
    terms = [set(terms_of(text)) for text in texts]
    likenesses: list[list[float]] = []
    nearest, groups = [0.0] * len(texts), list[list[int]]()
    for _ in range(min(count, len(texts))):
        seed = min(range(len(texts)), key=nearest.__getitem__)
        likenesses.append([len(terms[seed] & each) / len(terms[seed] | each) for each in terms])
        nearest = list(map(max, nearest, likenesses[-1]))
        nearest[seed] = 2
        groups.append([seed])
    for place in (place for place in range(len(texts)) if nearest[place] <= 1):
        groups[max(range(len(groups)), key=lambda n: (likenesses[n][place], -len(groups[n])))].append(place)
    for group in sorted(groups, key=min):
        counts = Counter(term for place in group for term in terms[place])
        yield sorted(group, key=lambda n: (-sum(map(counts.__getitem__, terms[n])) / len(terms[n]), n))


def joined(shares: Sequence[Prediction], summaries: Sequence[Prediction]) -> Prediction:
    """One a line. `summaries` are those of the documents."""
    text = "\n".join(share.text for share in shares)
    left_out = (row for row in summaries if not has_words(row.text))
    reasons = tuple({"id": row.id, "error": row.error or row.skipped or "an empty summary"} for row in left_out)
    judged = [row.scores for row in (*shares, *summaries) if row.scores.get("faithfulness") is not None]
    scores = {"faithfulness": min((row["faithfulness"] for row in judged), default=None)} if shares[0].scores else {}
    return Prediction(COMBINED, text, (), any(share.hit_limit for share in shares), scores=scores, left_out=reasons)
