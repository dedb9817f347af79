"""Summaries within a limit on words: how they end, their ROUGE beside that of cutting, and what they cost in time."""

import argparse
import re
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from seqport import Rouge, Summarizer
from seqport.data import read_examples
from seqport.metrics import Prediction, paired_interval

STOPPED = re.compile(r"""[.!?]["'”’)]*\Z""")


def timed(summarizer: Summarizer, texts: Sequence[str], **limit: int) -> tuple[list[Prediction], float]:
    started = time.perf_counter()
    return summarizer.summarize(texts, **limit), time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="rows with references")
    parser.add_argument("--model", default="google-t5/t5-small")
    parser.add_argument("--rows", type=int, default=200)
    parser.add_argument("--words", type=int, nargs="+", default=[12, 25])
    parser.add_argument("--show", type=int, default=0, help="print so many summaries, to read")
    args = parser.parse_args()
    rows = read_examples(args.file, summary_column="summary")[: args.rows]
    texts, references = [row.text for row in rows], [row.references for row in rows]

    def rouge(summaries: Sequence[str]) -> list[float]:
        scores = Rouge().compute(predictions=summaries, references=references, use_stemmer=True, use_aggregator=False)
        return [100 * score for score in scores["rouge1"]]

    summarizer = Summarizer(args.model, backend="torch")
    summarizer(texts[:2])
    unlimited, usual_seconds = timed(summarizer, texts)
    free = [row.text for row in unlimited]
    print(f"No limit: {fmean(len(text.split()) for text in free):.1f} words, ROUGE-1 {fmean(rouge(free)):.1f}")
    print("| Limit | Over | Empty | Whole sentences | Words | ROUGE-1 | Cut there | Difference | Time |")
    for limit in args.words:
        found, seconds = timed(summarizer, texts, max_words=limit)
        lengths = [len(row.text.split()) for row in found]
        own, cut = rouge([row.text for row in found]), rouge([" ".join(text.split()[:limit]) for text in free])
        whole = fmean(not row.hit_limit for row in found)
        stopped = fmean(bool(STOPPED.search(row.text)) for row in found)
        print(
            f"| {limit} | {sum(length > limit for length in lengths)} | {lengths.count(0)} "
            f"| {whole:.1%} ({stopped:.1%} with a stop) | {fmean(lengths):.1f} | {fmean(own):.1f} | {fmean(cut):.1f} "
            "| {:+.1f} ({:+.1f} to {:+.1f}) ".format(*paired_interval(cut, own))
            + f"| {seconds / usual_seconds:.1f} |",
            flush=True,
        )
        for row in found[: args.show]:
            print("   ", "(cut) " * row.hit_limit + row.text)


if __name__ == "__main__":
    main()
