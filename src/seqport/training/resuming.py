"""Deciding which checkpoint a run continues from, and whether it is still the same run."""

import hashlib
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from seqport.backends import Backend, Tensor
from seqport.errors import UsageError
from seqport.models.protocol import Seq2SeqModel
from seqport.training import checkpoints, datasets, output_folder
from seqport.training.arguments import Seq2SeqTrainingArguments
from seqport.training.checkpoints import Checkpoint, DamagedCheckpointError
from seqport.training.loaders import Loader

logger = logging.getLogger(__name__)

Resume = str | Path | bool | None

WATCHED = ("metric_for_best_model", "greater_is_better")  # with others, the best so far means nothing
# These may change between two parts of a run, with a notice. Anything else in `describe_run` may not.
_TUNABLE = (
    *("learning_rate", "lr_scheduler_type", "lr_scheduler_kwargs", "warmup_steps", "max_steps", "num_train_epochs"),
    *("weight_decay", "adam_beta1", "adam_beta2", "adam_epsilon", "max_grad_norm", "label_smoothing_factor"),
    *WATCHED,
)
_FIXED = {
    "data": "the training data (its rows, tokenizer, prefix or lengths)",
    "parameters": "the model (the names or shapes of what is trained)",
    "frozen_weights": "the model (its frozen weights or its adapter's settings)",
    "effective_batch_size": "the effective batch size ({} then, {} now)",
    "optimizer": "the optimizer ({} then, {} now)",
    "seed": "--seed ({} then, {} now)",
    "data_seed": "--data_seed ({} then, {} now)",
    "train_sampling_strategy": "--train_sampling_strategy ({} then, {} now)",
    "dataloader_drop_last": "--dataloader_drop_last ({} then, {} now)",
}


def parse_resume(value: Resume) -> Resume:
    return {"true": True, "false": False}.get(value.lower(), value) if isinstance(value, str) else value


def describe_run(model: Seq2SeqModel, loader: Loader, args: Seq2SeqTrainingArguments) -> dict[str, Any]:
    shapes = sorted((name, [int(size) for size in x.shape]) for name, x in model.trainable_parameters().items())
    return {
        "data": datasets.fingerprint(loader.dataset),
        "parameters": hashlib.sha256(repr(shapes).encode()).hexdigest(),
        "frozen_weights": getattr(model, "fingerprint", None),
        "effective_batch_size": loader.rows_per_update,
        "optimizer": "adafactor" if args.optim == "adafactor" else "adamw",
        **{name: getattr(args, name) for name in (*_FIXED, *_TUNABLE) if hasattr(args, name)},
    }


def weight_summary(backend: Backend, parameters: Mapping[str, Tensor]) -> list[float]:
    """A few figures that tell one set of weights from another, but not one machine's rounding from another's."""
    arrays = (backend.to_numpy(parameters[name]).ravel() for name in sorted(parameters))
    return [float(np.abs(array[:: 1 + array.size // 1000], dtype=np.float64).mean()) for array in arrays]


def choose_checkpoint(folder: Path, resume: Resume, overwrite: bool, run: Mapping[str, Any]) -> Checkpoint | None:
    """The checkpoint to continue from, or None to start afresh."""
    output_folder.check_trainable(folder, resume, overwrite)
    finished = output_folder.is_finished(folder)
    if isinstance(resume, str | Path):
        checkpoint = _named(Path(resume), folder, overwrite)
    elif resume is False or (finished and not resume):
        if checkpoints.newest_first(folder) and not overwrite:
            raise UsageError(f"{folder} holds checkpoints. Resume from them, or pass --overwrite_output_dir.")
        return None
    else:
        try:
            if (newest := checkpoints.newest_resumable(folder)) is None:
                if finished and not overwrite:
                    raise UsageError(
                        f"{folder} holds a finished run but no checkpoint. "
                        "To train it further, pass it as --model_name_or_path with another --output_dir."
                    )
                if resume:
                    logger.warning("%s has no checkpoint to resume from. Starting from the beginning.", folder)
                return None
        except DamagedCheckpointError:
            if overwrite and not resume:
                return None
            raise
        checkpoint = newest

    if changes := list(_changes(checkpoint, run)):
        if overwrite and not resume:
            logger.warning("Starting over in %s, where this has changed: %s.", folder, "; ".join(changes))
            return None
        raise UsageError(
            f"Cannot resume from {checkpoint.folder}, because this has changed: {'; '.join(changes)}. "
            "Restore it, choose another --output_dir, or pass --overwrite_output_dir to start over."
        )
    for name in _TUNABLE:
        if (before := checkpoint.manifest["run"][name]) != run[name]:
            logger.warning("Resuming with --%s %s; the checkpoint had %s.", name, run[name], before)
    return checkpoint


def _named(path: Path, folder: Path, overwrite: bool) -> Checkpoint:
    # The same command again: the run that began from there has got further since.
    if output_folder.began_from(folder, path) and (own := checkpoints.newest_resumable(folder)):
        return own
    if not path.is_dir():
        raise UsageError(f"There is no checkpoint at {path}. Give a checkpoint-N folder, or true for the newest.")
    if path.resolve().parent != folder.resolve() and checkpoints.newest_first(folder) and not overwrite:
        raise UsageError(f"{folder} holds checkpoints of its own. Choose another --output_dir, or overwrite it.")
    checkpoint = checkpoints.newest_resumable(path) or Checkpoint.open(path)
    if not checkpoint.is_resumable:
        raise UsageError(f"{path} was saved with --save_only_model. Use it as --model_name_or_path instead.")
    return checkpoint


def _changes(checkpoint: Checkpoint, run: Mapping[str, Any]) -> Iterator[str]:
    before = checkpoint.manifest["run"]
    yield from (text.format(before[key], run[key]) for key, text in _FIXED.items() if before[key] != run[key])
    # The run's first weights identify it, and so do those of its checkpoints. A model with random ones has neither.
    if before["parameters"] == run["parameters"] and before["first_weights"] and run["first_weights"]:
        known = (before["first_weights"], checkpoint.manifest["weights"], *checkpoint.weights_of_siblings())
        known_here = (summary for summary in known if len(summary) == len(run["first_weights"]))
        if not any(np.allclose(summary, run["first_weights"], rtol=1e-5, atol=1e-9) for summary in known_here):
            yield "the model (it starts from other weights)"
