"""Scores a run's predictions as the SciTLDR paper does: each row against the one reference with the best ROUGE-1.

python -m benchmarks.paper outputs/scitldr/predictions.jsonl

seqport's own scores take the best reference for each kind of ROUGE, which reads higher in ROUGE-2 and ROUGE-L.
"""

import argparse
import json
from pathlib import Path

from rouge_score.rouge_scorer import RougeScorer

from seqport.metrics.intervals import mean_interval

KINDS = ("rouge1", "rouge2", "rougeL")


def scores_of(prediction: str, references: list[str], scorer: RougeScorer) -> list[float]:
    best = max((scorer.score(reference, prediction) for reference in references), key=lambda x: x["rouge1"].fmeasure)
    return [100 * best[kind].fmeasure for kind in KINDS]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("predictions", type=Path, nargs="+", help="files of rows with `prediction` and `references`")
    scorer = RougeScorer(KINDS, use_stemmer=True)
    print("| File | Rows | ROUGE-1 | ROUGE-2 | ROUGE-L |\n|---|---|---|---|---|")
    for path in parser.parse_args().predictions:
        rows = [json.loads(line) for line in path.read_bytes().splitlines()]
        by_kind = zip(*(scores_of(row["prediction"], row["references"], scorer) for row in rows), strict=True)
        cells = ("{:.1f} ({:.1f} to {:.1f})".format(*mean_interval(scores)) for scores in by_kind)
        print(f"| {path} | {len(rows)} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
