"""`make bench`: seqport and its peers in turn, on the same rows and threads, in float32.

Prints each one's speed and peak memory as a ratio to transformers', and whether the outputs are the same.
"""

import argparse
import contextlib
import multiprocessing
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from benchmarks import contestants
from benchmarks.contestants import BATCH_SIZE, MAX_LENGTH, Result, Rows
from seqport import AutoModelForSeq2SeqLM, AutoTokenizer, hub
from seqport.api.loading import prompting
from seqport.backends import BACKENDS
from seqport.data import TokenizedDataset, read_examples
from seqport.inference import Task
from seqport.models.config import read_config
from seqport.models.families import is_decoder_only

TASKS = {"training": 0, "greedy": 1, "4 beams": 4}
T5 = "google-t5/t5-small"
RANDENG_238M = {"model_type": "pegasus", "vocab_size": 50000, "d_model": 768, "activation_function": "relu"}
RANDENG_238M |= {"scale_embedding": True, "attention_dropout": 0.1, "activation_dropout": 0.1}
RANDENG_238M |= {f"{side}_ffn_dim": 3072 for side in ("encoder", "decoder")}
RANDENG_238M |= {f"{side}_attention_heads": 12 for side in ("encoder", "decoder")}


@dataclass(frozen=True)
class Entry:
    title: str
    system: str
    folder: str
    rows: Rows


def process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def tokenized(data: Path, model: str = T5) -> Rows:
    examples, tokenizer = read_examples(data / "train.jsonl"), AutoTokenizer.from_pretrained(model)
    config = read_config(model)
    prefix = "summarize: " if "t5" in model else Task.resolve(config).source_prefix
    tokenizer = prompting(tokenizer, config)
    rows = TokenizedDataset(examples, tokenizer, prefix=prefix, max_source_length=512, max_target_length=MAX_LENGTH)
    return [{name: row[name].tolist() for name in ("input_ids", "labels")} for row in rows]


def save_random(config: dict[str, object], folder: str) -> None:
    AutoModelForSeq2SeqLM.from_config(config, backend="torch", device="cpu").save_pretrained(folder)


def convert(folder: str, target: str) -> None:
    import ctranslate2

    ctranslate2.converters.TransformersConverter(folder).convert(target)
    _, model = contestants.library_and_model("transformers", folder)
    model.generation_config.to_json_file(Path(target, contestants.GENERATION_RULES))


def by_length(rows: Rows) -> Rows:
    return sorted(rows, key=lambda row: -len(row["input_ids"]))


def grouped_batches(rows: Rows, batches: int) -> Rows:
    """Batches spread evenly over the whole data set in order of length: grouping at its best."""
    firsts = (int((place + 0.5) / batches * (len(rows) - BATCH_SIZE)) for place in range(batches))
    return [row for first in firsts for row in by_length(rows)[first : first + BATCH_SIZE]]


def entries(task: str, folder: str, converted: str | None, rows: Rows, args: argparse.Namespace) -> list[Entry]:
    if task == "training":  # with a first batch that is not timed
        timed = rows[: args.rows + BATCH_SIZE]
        grouped = rows[:BATCH_SIZE] + grouped_batches(rows, args.rows // BATCH_SIZE)
    else:
        timed, grouped = rows[: args.rows], by_length(rows[: args.rows])
    found = [Entry("transformers", "transformers", folder, timed)]
    if "grouped" in args.peers:
        found.append(Entry("transformers, grouped by length", "transformers", folder, grouped))
    if converted and task != "training":
        found.append(Entry("CTranslate2", "ctranslate2", converted, timed))
    return found + [Entry(f"seqport on {name}", name, folder, timed) for name in args.backends]


def race(task: str, field: list[Entry], rounds: int) -> list[list[Result]]:
    results: list[list[Result]] = [[] for _ in field]
    with contextlib.ExitStack() as stack:
        workers = [stack.enter_context(process()) for _ in field]
        for _ in range(rounds):
            for entry, worker, own in zip(field, workers, results, strict=True):
                work = (contestants.generate, TASKS[task]) if TASKS[task] else (contestants.train,)
                own.append(worker.submit(work[0], entry.system, entry.folder, entry.rows, *work[1:]).result())
    return results


def report(task: str, field: list[Entry], results: list[list[Result]]) -> None:
    def work(entry: Entry) -> int:
        timed = entry.rows[BATCH_SIZE:] if task == "training" else entry.rows
        return sum(len(row["input_ids"]) + len(row["labels"]) for row in timed)

    peer, expected = results[0], results[0][0].output
    for entry, own in zip(field, results, strict=True):
        ratios = [b.seconds / a.seconds * work(entry) / work(field[0]) for a, b in zip(own, peer, strict=True)]
        if task == "training":
            agreement = f"loss within {abs(own[0].output - expected):.0e}"
        else:
            outputs = (expected[field[0].rows.index(row)] for row in entry.rows)
            agreement = f"{sum(map(list.__eq__, own[0].output, outputs))} of {len(expected)} rows the same"
        seconds, peak = statistics.median(result.seconds for result in own), own[-1].peak_megabytes
        speed = f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        memory = f"{peak:.0f} | {peak / peer[-1].peak_megabytes:.2f}"
        print(f"| {task} | {entry.title} | {seconds:.1f} | {speed} | {memory} | {agreement} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a folder with train.jsonl")
    parser.add_argument("--model", default=T5, help="or `pegasus`: random weights at the sizes of Randeng-238M")
    parser.add_argument("--backends", nargs="+", default=list(BACKENDS), choices=BACKENDS)
    parser.add_argument("--peers", nargs="*", default=["grouped", "ctranslate2"], help="besides transformers")
    parser.add_argument("--tasks", nargs="+", default=list(TASKS), choices=TASKS)
    parser.add_argument("--rows", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        is_random = args.model == "pegasus"
        rows = tokenized(args.data, T5 if is_random else args.model)
        folder = f"{scratch}/random" if is_random else str(hub.model_folder(args.model))
        converts = "ctranslate2" in args.peers and not (is_random or is_decoder_only(read_config(folder)))
        converted = f"{scratch}/converted" if converts else None
        with process() as helper:
            if is_random:
                helper.submit(save_random, RANDENG_238M, folder).result()
            if converted:
                helper.submit(convert, folder, converted).result()
        print(f"{args.model}\n\n| Task | System | Seconds | Speed | Peak MB | Memory | Output |\n{'|---' * 7}|")
        for task in args.tasks:
            field = entries(task, folder, converted, rows, args)
            report(task, field, race(task, field, args.rounds))


if __name__ == "__main__":
    main()
