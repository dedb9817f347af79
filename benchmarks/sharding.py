"""A rank's peak memory with and without `fsdp`: two updates and a checkpoint of a Pegasus, on four CPU ranks.

python -m benchmarks.sharding
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import seqport
from benchmarks.contestants import peak_megabytes
from benchmarks.speed import RANDENG_238M
from seqport.backends import BACKENDS
from tests.devices.launching import launch_ranks
from tests.rows import random_rows


def rank(folder: Path, fsdp: str, layers: int) -> None:
    backend = seqport.get_backend("auto", "cpu")
    idle = peak_megabytes()
    config = RANDENG_238M | {"encoder_layers": layers, "decoder_layers": layers}
    model = seqport.AutoModelForSeq2SeqLM.from_config(config, backend=backend)
    args = seqport.Seq2SeqTrainingArguments(
        str(folder / "run"), max_steps=2, per_device_train_batch_size=1, logging_steps=1, fsdp=fsdp
    )
    trainer = seqport.Seq2SeqTrainer(model, args, seqport.DataCollatorForSeq2Seq(model=model), random_rows(32))
    loss = trainer.train().training_loss
    trainer.save_model()
    figures = {"peak": peak_megabytes(), "idle": idle, "parameters": model.num_parameters(), "loss": loss}
    (folder / f"rank-{backend.ranks.rank}.json").write_text(json.dumps(figures), encoding="utf-8")


def worst_rank(backend: str, fsdp: str, args: argparse.Namespace) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch:
        words = (__file__, "rank", folder := Path(scratch), fsdp, args.layers)
        status, output = launch_ranks(SimpleNamespace(name=backend), folder, *words, count=args.ranks, patience=1500)
        reports = [json.loads(path.read_bytes()) for path in folder.glob("rank-*.json")]
    if status or len(reports) < args.ranks:
        sys.exit(output[-3000:])
    return max(reports, key=lambda report: report["peak"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backends", nargs="+", default=list(BACKENDS), choices=BACKENDS)
    parser.add_argument("--ranks", type=int, default=4)
    parser.add_argument("--layers", type=int, default=12, help="on each side")
    args = parser.parse_args()
    print(f"| | Peak MB | Sharded | Ratio | Bytes a parameter | Sharded | Gap in loss |\n{'|---' * 7}|")
    for backend in args.backends:
        whole, sharded = (worst_rank(backend, fsdp, args) for fsdp in ("no_shard", "full_shard"))
        each = [f"{(run['peak'] - run['idle']) * 2**20 / run['parameters']:.1f}" for run in (whole, sharded)]
        peaks = f"{whole['peak']:.0f} | {sharded['peak']:.0f} | {sharded['peak'] / whole['peak']:.2f}"
        print(f"| {backend} | {peaks} | {' | '.join(each)} | {abs(whole['loss'] - sharded['loss']):.0e} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["rank"]:
        rank(Path(sys.argv[2]), sys.argv[3], int(sys.argv[4]))
    else:
        main()
