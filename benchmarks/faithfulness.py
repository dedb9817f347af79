"""A judge against people's verdicts on DeFacto, beside ROUGE-2 precision; or its speed beside transformers'."""

import argparse
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from seqport import Faithfulness, seeding
from seqport.faithfulness import DEFAULT_JUDGE
from seqport.metrics.flaws import check

Rows = list[dict[str, Any]]


def auc(scores: np.ndarray, has_error: np.ndarray) -> float:
    """The chance that a sound summary outscores one with an error."""
    return float(np.sign(scores[~has_error, None] - scores[has_error]).mean() + 1) / 2


def with_interval(statistic: Callable[[np.ndarray], float], rows: int) -> str:
    resampled = [statistic(places) for places in seeding.generator(0, "auc").integers(rows, size=(1000, rows))]
    low, high = np.nanquantile(resampled, [0.025, 0.975])
    return f"{statistic(np.arange(rows)):.3f} ({low:.3f} to {high:.3f})"


def scores_of(judge: Faithfulness, rows: Rows) -> np.ndarray:
    texts = {"predictions": [row["candidate"] for row in rows], "sources": [row["text"] for row in rows]}
    return np.array(judge.compute(**texts)["rows"])


def report_quality(scores: np.ndarray, threshold: float, rows: Rows) -> None:
    from rouge_score.rouge_scorer import RougeScorer

    scorer = RougeScorer(["rouge2"], use_stemmer=True)
    rouge = np.array([scorer.score(row["text"], row["candidate"])["rouge2"].precision for row in rows])
    errors = np.array([row["has_error"] for row in rows])
    figures: dict[str, Callable[[np.ndarray], float]] = {
        "AUC of the judge": lambda at: auc(scores[at], errors[at]),
        "AUC of ROUGE-2 precision": lambda at: auc(rouge[at], errors[at]),
        "Their difference": lambda at: auc(scores[at], errors[at]) - auc(rouge[at], errors[at]),
    }
    has_new_number = np.array([bool(check(row["candidate"], row["text"]).missing_numbers) for row in rows])
    for name, flags in {f"a score below {threshold}": scores < threshold, "a missing number": has_new_number}.items():
        figures[f"Flagged for {name}"] = lambda at, flags=flags: flags[at].mean()
        figures[f"  wrongly, of those ({name})"] = lambda at, flags=flags: 1 - errors[at][flags[at]].mean()
        figures[f"  errors found ({name})"] = lambda at, flags=flags: flags[at][errors[at]].mean()
        figures[f"  errors among the rest ({name})"] = lambda at, flags=flags: errors[at][~flags[at]].mean()
    print(f"{len(rows)} rows, {errors.mean():.1%} with an error")
    for title, statistic in figures.items():
        print(f"{title}: {with_interval(statistic, len(rows))}")


def report_speed(judge: Faithfulness, rows: Rows) -> None:
    """transformers is handed the finished prompts, in batches of 8: as they come, and then sorted by length."""
    import torch
    import transformers

    prompts: list[str] = []
    ours: list[float] = []
    asked = judge._judge.probabilities

    def recording(batch: list[str]) -> np.ndarray:
        prompts.extend(batch)
        ours.extend(found := asked(batch))
        return found

    judge._judge.probabilities = recording
    started = time.perf_counter()
    scores_of(judge, rows)
    seconds = time.perf_counter() - started
    print(f"seqport: {seconds:.1f} s for {len(prompts)} prompts")

    tokenizer = transformers.AutoTokenizer.from_pretrained(judge.name)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(judge.name).eval()
    given = list(range(len(prompts)))
    for title, order in {"as they come": given, "sorted": sorted(given, key=lambda n: len(prompts[n]))}.items():
        theirs = []
        started = time.perf_counter()
        for first in range(0, len(order), 8):
            batch = tokenizer([prompts[n] for n in order[first : first + 8]], padding=True, return_tensors="pt")
            with torch.inference_mode():
                logits = model(**batch, decoder_input_ids=batch.input_ids[:, :1] * 0, use_cache=False).logits
            theirs += logits[:, 0, judge._judge._answers].softmax(-1)[:, 0].tolist()
        taken = time.perf_counter() - started
        gap = np.abs(np.array(ours)[order] - theirs).max()
        print(f"transformers, {title}: {taken:.1f} s, {taken / seconds:.2f} times ours; probabilities within {gap:.0e}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="JSON Lines with text, candidate and has_error")
    parser.add_argument("--judge", default=DEFAULT_JUDGE)
    parser.add_argument("--prompt")
    parser.add_argument("--rows", type=int, help="only the first so many")
    parser.add_argument("--speed", action="store_true")
    parser.add_argument("--scores", type=Path, help="a JSON file to keep the scores in, or to read them from")
    args = parser.parse_args()

    rows = list(map(json.loads, args.file.read_bytes().splitlines()))[: args.rows]
    judge = Faithfulness(args.judge, backend="torch", prompt=args.prompt)
    if args.speed:
        return report_speed(judge, rows)
    if args.scores and args.scores.exists():
        scores = np.array(json.loads(args.scores.read_bytes()))
    else:
        started = time.perf_counter()
        scores = scores_of(judge, rows)
        print(f"{(time.perf_counter() - started) / len(rows):.1f} s a row")
        if args.scores:
            args.scores.write_text(json.dumps(scores.tolist()))
    report_quality(scores, judge.threshold, rows)


if __name__ == "__main__":
    main()
