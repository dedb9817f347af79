"""What a long run, a large evaluation, gradient checkpointing and LoRA do to memory and step time.

python -m benchmarks.memory --data DATA
"""

import argparse
import statistics
import tempfile
from pathlib import Path
from typing import Any

from benchmarks import contestants, speed
from benchmarks.contestants import BATCH_SIZE, Rows, Stopwatch, peak_megabytes
from seqport import hub
from seqport.backends import BACKENDS

# Leaks and shape caches grow with the number of steps and shapes, whatever the model's size.
VOCABULARY = 1000
SMALL_T5 = {"model_type": "t5", "vocab_size": VOCABULARY, "d_model": 32, "d_kv": 16, "d_ff": 64, "num_heads": 2}
EPOCHS = 4


class Gauge(Stopwatch):
    def __init__(self) -> None:
        super().__init__()
        self.peaks: list[float] = []

    def on_step_end(self, *args: Any, **kwargs: Any) -> None:
        super().on_step_end()
        self.peaks.append(peak_megabytes())


def train(backend: str, folder: str, rows: Rows, lora: bool = False, **settings: Any) -> Gauge:
    library, model = contestants.library_and_model(backend, folder)
    with tempfile.TemporaryDirectory() as scratch:
        model = library.add_adapter(model, "lora", rank=8) if lora else model
        trainer, gauge = contestants.trainer_for(backend, folder, scratch, model, **settings), Gauge()
        trainer.args.train_sampling_strategy = "random"  # new shapes in every epoch
        trainer.train_dataset = rows
        trainer.add_callback(gauge)
        trainer.train()
    return gauge


def long_run(backend: str, folder: str, rows: Rows) -> str:
    gauge = train(backend, folder, rows, num_train_epochs=EPOCHS)
    per_epoch = len(gauge.times) // EPOCHS
    firsts = range(0, len(gauge.times), per_epoch)
    milliseconds = [(gauge.times[i + per_epoch - 1] - gauge.times[i]) / (per_epoch - 1) * 1000 for i in firsts]
    peaks = [gauge.peaks[first + per_epoch - 1] for first in firsts]
    return (
        f"{len(gauge.times)} steps, by epoch: ms a step {[*map(round, milliseconds)]}, peak MB {[*map(round, peaks)]}"
    )


def large_evaluation(backend: str, folder: str, rows: Rows) -> str:
    rows, peaks = speed.by_length(rows), []
    with tempfile.TemporaryDirectory() as scratch:
        trainer = contestants.trainer_for(backend, folder, scratch, generation_max_length=8)
        for count in (len(rows) // 10, len(rows)):  # the smaller set has the longest rows too
            trainer.evaluate(rows[:count])
            peaks.append(f"{count} rows {peak_megabytes():.0f} MB")
    return f"evaluation peak: {', '.join(peaks)}"


def way_of_tuning(backend: str, folder: str, rows: Rows, options: dict[str, Any]) -> tuple[float, float]:
    gauge = train(backend, folder, rows[: 3 * BATCH_SIZE], num_train_epochs=1, **options)
    return statistics.fmean(b - a for a, b in zip(gauge.times, gauge.times[1:], strict=False)), gauge.peaks[-1]


def alone(work: Any, *arguments: Any) -> Any:
    with speed.process() as worker:
        return worker.submit(work, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a folder with train.jsonl")
    parser.add_argument("--backends", nargs="+", default=list(BACKENDS), choices=BACKENDS)
    parser.add_argument("--layers", type=int, default=1, help="of the narrow T5 in the long run and the evaluation")
    args = parser.parse_args()
    rows, t5_small = speed.tokenized(args.data), str(hub.model_folder(speed.T5))
    folded = [{name: [token % (VOCABULARY - 1) + 1 for token in ids] for name, ids in row.items()} for row in rows]
    ways = {"full": {}, "gradient checkpointing": {"gradient_checkpointing": True}, "LoRA": {"lora": True}}

    with tempfile.TemporaryDirectory() as small:
        alone(speed.save_random, SMALL_T5 | {"num_layers": args.layers}, small)
        for backend in args.backends:
            print(backend, alone(long_run, backend, small, folded), flush=True)
            print(backend, alone(large_evaluation, backend, small, folded), flush=True)
            results = {name: alone(way_of_tuning, backend, t5_small, rows, options) for name, options in ways.items()}
            for name, (seconds, peak) in results.items():
                ratios = f"{seconds / results['full'][0]:.2f} x the time, {peak / results['full'][1]:.2f} x the memory"
                print(f"{backend} t5-small, {name}: {seconds:.2f} s a step, {peak:.0f} MB; {ratios}", flush=True)


if __name__ == "__main__":
    main()
