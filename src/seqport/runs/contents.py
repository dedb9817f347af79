"""The files of a run's folder: their names, their kinds, and how to know those of a release that kept no record."""

import contextlib
import re
from pathlib import Path
from typing import Any

from seqport import files, hub
from seqport.errors import UsageError
from seqport.journal import is_journal, journal_beside
from seqport.record import MODEL, OF_A_RUN, OF_COMMANDS, Entry, Record
from seqport.runs import checkpoints

# The kinds of file, besides the model's and the checkpoints'.
PUBLIC = "public"  # Scores and the card, which are pushed with the model.
PRIVATE = "private"  # Results that quote the user's data.
WORK = "work"  # What a resumed run goes on with.

RUN_SETTINGS = "run_settings.json"
CARD = "README.md"
REPORT = "report.html"
COMPARISON = "comparison.html"
ALL_RESULTS = "all_results.json"
LOSS_CURVE = "train_curve.json"
WARNINGS = "run_warnings.json"
CANDIDATES = "candidates.jsonl"
OF_THE_TEACHER = "eval_teacher_predictions.jsonl"
PREDICTED_LINES = "generated_predictions.txt"
PREDICTING = ".unfinished-{}.jsonl"
UNFINISHED = ".unfinished"
STAGE = ".stage.json"
EVALUATED = ".evaluated.json"
REQUESTS = ("save_now", "abort")
OF_TRAINING = (UNFINISHED, checkpoints.STATE, LOSS_CURVE)

_KEY_OF_A_RUN = re.compile(r"\w+_runtime|of_steps|model_source")  # in its scores, its warnings and its settings
_RESULTS = [f"{split}_results.json" for split in ("train", "eval", "predict", "test", "all")]
_LAST_LINE_OF_A_CARD = re.compile(rb"\n\| \w+ \| [^\n]* \|\n\Z")


def kind_of(name: str) -> str:
    if name in (CARD, checkpoints.STATE, LOSS_CURVE) or name.endswith("_results.json"):
        return PUBLIC
    return PRIVATE if name.endswith(("predictions.jsonl", "_sources.jsonl", PREDICTED_LINES, ".html")) else WORK


def predictions_file(split: str) -> str:
    return "predictions.jsonl" if split == "predict" else f"{split}_predictions.jsonl"


def sources_file(split: str) -> str:
    return f"{split}_sources.jsonl"


def summary_files(split: str) -> list[str]:
    return [predictions_file(split), *[PREDICTED_LINES] * (split == "predict")]


def record_of(folder: Path) -> Record:
    return Record(folder / OF_A_RUN, if_absent=_recognised)


def is_unfinished(path: Path) -> bool:
    """Whether a run or a command is still writing this file of summaries, or was killed while it did."""
    path = path.resolve()
    records = (record_of(path.parent), Record(path.with_name(OF_COMMANDS)))
    return is_journal(journal_beside(path)) or any(record.is_growing(path.name) for record in records)


def check_whole(path: Path) -> None:
    if path.is_file() and is_unfinished(path):
        raise UsageError(
            f"{path} is unfinished: it lacks the rows that its run or command had yet to summarize. "
            "Let that end or, if it was stopped, repeat it."
        )


def _recognised(folder: Path) -> dict[str, Entry]:
    """A name alone shows nothing, so each file must also look as seqport writes it."""
    present = {path.name: path for path in folder.glob("*") if _is_a_name_of_ours(path.name) and path.is_file()}
    settings = {name: values for name, path in present.items() if (values := _our_json(path)) is not None}
    journals = {name for name, path in present.items() if is_journal(path)}
    manifests = list(filter(None, map(checkpoints.listed_files, checkpoints.newest_first(folder))))

    # transformers' trainer writes a file of this name too, but with its TrainerControl among the callbacks.
    callbacks = settings.get(checkpoints.STATE, {}).get("stateful_callbacks")
    has_trained = isinstance(callbacks, dict) and "TrainerControl" not in callbacks
    has_card = CARD in present and bool(re.search(rb"\nA summarizer tuned.* with seqport ", _start_of(present[CARD])))
    search = settings.get("generation_config.json", {})
    is_saved_by_us = "max_length" in search and "transformers_version" not in search and "config.json" in settings
    has_model = has_trained or has_card or is_saved_by_us or STAGE in settings or hub.ADAPTER_EXTRAS in settings
    keys = (key for name in (ALL_RESULTS, WARNINGS, RUN_SETTINGS) for key in settings.get(name, ()))
    if not (has_model or manifests or journals or any(map(_KEY_OF_A_RUN.fullmatch, keys))):
        is_a_sweep = any(folder.glob(f"*/{STAGE}")) or any(folder.glob(f"*/*/{STAGE}"))
        is_ours = is_a_sweep and COMPARISON in present and _is_our_output(present[COMPARISON])
        return {COMPARISON: Entry(PRIVATE)} if is_ours else {}

    names = {name for name in settings if not hub.is_model_file(name)} | journals
    names |= {CARD} if has_card and _LAST_LINE_OF_A_CARD.search(_start_of(present[CARD])) else set()
    names -= set() if has_trained else {checkpoints.STATE}
    names |= {name for name, path in present.items() if _is_our_output(path)}
    names |= {PREDICTED_LINES} & present.keys() if predictions_file("predict") in names else set()
    entries = {name: Entry(kind_of(name)) for name in names}
    for split in ("eval", "predict"):
        if PREDICTING.format(split) in journals and f"{split}_results.json" not in present:
            entries |= {name: Entry(PRIVATE, start="") for name in summary_files(split) if name in present}
    return entries | dict.fromkeys(_model_among(set(present), manifests) if has_model else (), Entry(MODEL))


def _model_among(present: set[str], manifests: list[list[str]]) -> set[str]:
    if not hub.weight_files(present):
        return set()
    names = set(hub.needed_files(present, weights=True))
    if hub.ADAPTER_CONFIG in names:  # A whole model beside an adapter is its base, which anyone may have written.
        names -= whole_model_files(names)
    as_checkpointed = next((listed for listed in manifests if "tokenizer_config.json" in listed), names)
    return names.intersection(as_checkpointed)


def whole_model_files(names: set[str]) -> set[str]:
    """Those that an adapter's folder has no need of."""
    return {name for name in names if name == "config.json" or name.startswith(("model", "pytorch_model"))}


def _is_a_name_of_ours(name: str) -> bool:
    if name.endswith("_results.json"):
        return name in _RESULTS
    of_work = (RUN_SETTINGS, WARNINGS, CANDIDATES, STAGE)
    return kind_of(name) != WORK or name in of_work or name.startswith(UNFINISHED) or hub.is_model_file(name)


def _is_our_output(path: Path) -> bool:
    if path.name in (REPORT, COMPARISON):
        return b"seqport</title>" in _start_of(path)
    if path.name == UNFINISHED:  # It is empty, or names the checkpoint that the run began from.
        return not (start := _start_of(path)) or (b"\n" not in start and Path(start.decode("latin-1")).is_absolute())
    ours = (f"{prefix}{predictions_file(split)}" for prefix in ("", "untuned_") for split in ("eval", "predict"))
    return path.name in ours and bool(re.match(rb'\{"id": .*"prediction": .*"hit_limit": ', _start_of(path)))


def _our_json(path: Path) -> dict[str, Any] | None:
    """Its values, if it is laid out exactly as seqport lays JSON out."""
    if path.suffix == ".json" and path.name not in ("tokenizer.json", "vocab.json"):
        with contextlib.suppress(OSError, UsageError):
            values = files.read_json(path)
            if files.as_json(values).encode(errors="backslashreplace") == path.read_bytes():
                return values
    return None


def _start_of(path: Path) -> bytes:
    with contextlib.suppress(OSError), path.open("rb") as file:
        return file.read(1 << 16)
    return b"?"
