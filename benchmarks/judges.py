"""Judges against people's verdicts by kind of text and, where people gave none, against spoilt references."""

import argparse
import functools
import json
import re
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from benchmarks.faithfulness import Rows, auc, scores_of
from seqport import Faithfulness, seeding
from seqport.chinese import segment
from seqport.faithfulness.score import coverage_of
from seqport.metrics import Prediction, lead_sentences, paired_interval

# The domains of SummEdits in each kind, and how many rows of each are taken. Long texts cost most.
KINDS = {"Papers": {"scitldr": 40}, "E-mails": {"sales_email": 40}}
KINDS["Meetings and calls"] = {"qmsumm": 16, "sales_call": 16, "ectsum": 16}
NEWS_ROWS = 80
SAYING_NOTHING = {"scitldr": "#Person1# and #Person2# agree with #Person2#.", "csl": "本文对有关问题进行了研究。"}


def read(path: Path) -> Rows:
    return list(map(json.loads, path.read_bytes().splitlines()))


def samples(data: Path) -> dict[str, Rows]:
    edits = read(data / "summedits" / "validation.jsonl")
    shuffled = [edits[place] for place in seeding.permutation(len(edits), "judges")]
    found = {"News": read(data / "defacto" / "validation.jsonl")[:NEWS_ROWS]}
    for kind, counts in KINDS.items():
        found[kind] = [
            x for name, count in counts.items() for x in [y for y in shuffled if y["domain"] == name][:count]
        ]
    return found


def word_overlap(rows: Rows) -> np.ndarray:
    from rouge_score.rouge_scorer import RougeScorer

    scorer = RougeScorer(["rouge2"], use_stemmer=True)
    return np.array([scorer.score(row["text"], row["candidate"])["rouge2"].precision for row in rows])


def agreement(name: str, score: Callable[[Rows], np.ndarray], kinds: dict[str, Rows]) -> str:
    """The intervals resample documents, for SummEdits has many rows of each."""
    cells, started = [], time.perf_counter()
    for rows in kinds.values():
        scores, errors = score(rows), np.array([row["has_error"] for row in rows])
        texts = np.array([row["text"] for row in rows])
        groups = [np.flatnonzero(texts == text) for text in np.unique(texts)]
        draws = seeding.generator(0, "auc").integers(len(groups), size=(1000, len(groups)))
        resampled = (np.concatenate([groups[n] for n in draw]) for draw in draws)
        low, high = np.quantile(
            [auc(scores[at], errors[at]) for at in resampled if 0 < errors[at].mean() < 1], [0.025, 0.975]
        )
        cells.append(f"{auc(scores, errors):.2f} ({low:.2f} to {high:.2f})")
    seconds = (time.perf_counter() - started) / sum(map(len, kinds.values()))
    return f"| {name} | {' | '.join(cells)} | {seconds:.1f} |"


def spoilt_titles(rows: Rows) -> Iterator[tuple[str, dict[str, str], str]]:
    """Each is made false by a rule: its kind, its row, and the title."""
    for row, other in zip(rows, [*rows[1:], rows[0]], strict=True):
        title, text = row["summary"], row["text"]
        own = [word for word in segment(title) if word[1:] and word in text]
        if own and (foreign := [word for word in segment(other["summary"]) if word[1:] and word not in text]):
            yield "with a word swapped", row, title.replace(max(own, key=len), max(foreign, key=len), 1)
        if "基于" in title or "的影响" in title:
            yield (
                "negated",
                row,
                title.replace("基于", "不基于") if "基于" in title else title.replace("的影响", "没有影响"),
            )
        if (number := re.search(r"\d+", title)) and number[0] in text and str(int(number[0]) + 3) not in text:
            yield "renumbered", row, title.replace(number[0], str(int(number[0]) + 3), 1)


def without_people(data: Path, name: str, count: int) -> Iterator[str]:
    everything, judge = read(data / name / "train.jsonl"), Faithfulness(backend="torch")
    rows = everything[:count]

    def support(some: Rows, summaries: Sequence[str]) -> np.ndarray:
        return scores_of(judge, [row | {"candidate": text} for row, text in zip(some, summaries, strict=True)])

    def covered(summaries: Sequence[str], has_references: bool) -> np.ndarray:
        pairs = zip(rows, summaries, strict=True)
        given = [Prediction(None, text, (row["summary"],) * has_references, source=row["text"]) for row, text in pairs]
        return np.array(coverage_of(given, judge))

    own, empty = [row["summary"] for row in rows], [SAYING_NOTHING[name]] * count
    others, leads = [*own[1:], own[0]], [lead_sentences(row["text"], 1) for row in rows]
    yield f"{name}, own reference above another's in faithfulness: {(support(rows, own) > support(rows, others)).sum()}"
    of_the_source = covered(own, False)
    wins = (of_the_source > covered(others, False)).sum()
    yield f"  and in coverage of the source: {wins} of {count}, by {judge.name}"
    for title, sound, has_references in (("a reference", of_the_source, False), ("the first sentence", None, True)):
        sound, nothing = covered(leads, True) if sound is None else sound, covered(empty, has_references)
        gap = "{:+.2f} ({:+.2f} to {:+.2f})".format(*paired_interval(sound, nothing))
        target = "reference" if has_references else "source"
        yield f"  coverage of the {target}: {title} {sound.mean():.2f}, saying nothing {nothing.mean():.2f}, {gap}"
    for kind in ("with a word swapped", "negated", "renumbered") if name == "csl" else ():
        some, titles = zip(*[each[1:] for each in spoilt_titles(everything) if each[0] == kind][:count], strict=True)
        sound, false = support(some, [row["summary"] for row in some]), support(some, titles)
        doubts = f"doubted: {(false < 0.5).sum()} of them, and {(sound < 0.5).sum()} true titles"
        yield f"  title above itself {kind}: {(sound > false).sum()} of {len(some)}; {doubts}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with defacto, summedits, scitldr and csl")
    parser.add_argument("judges", nargs="*", help="without any, the default judges are tried on spoilt references")
    parser.add_argument("--rows", type=int, default=50, help="of each of those trials")
    args = parser.parse_args()
    if not args.judges:
        for name in SAYING_NOTHING:
            print(*without_people(args.data, name, args.rows), sep="\n", flush=True)
        return
    kinds = samples(args.data)
    print(f"| AUC | {' | '.join(f'{kind} ({len(rows)})' for kind, rows in kinds.items())} | Seconds a row |")
    print(agreement("ROUGE-2 precision", word_overlap, kinds))
    for name in args.judges:
        print(agreement(name, functools.partial(scores_of, Faithfulness(name, backend="torch")), kinds), flush=True)


if __name__ == "__main__":
    main()
