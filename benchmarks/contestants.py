"""The work that the speed benchmark times. Each contestant lives in a process of its own."""

import functools
import gc
import json
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

BATCH_SIZE, MAX_LENGTH = 8, 64
GENERATION_RULES = "rules.json"  # beside a converted model: CTranslate2 takes them only as arguments
Rows = list[dict[str, list[int]]]


@dataclass(frozen=True)
class Result:
    seconds: float
    peak_megabytes: float
    output: Any  # generated ids, or the loss without dropout before training


def peak_megabytes(field: str = "VmHWM") -> float:
    """Not getrusage, whose peak a process inherits from its parent."""
    lines = Path("/proc/self/status").read_text(encoding="utf-8").splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


class Stopwatch:
    """Times every update but the first, which allocates."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def on_step_end(self, *args: Any, **kwargs: Any) -> None:
        self.times.append(time.perf_counter())

    def __getattr__(self, event: str) -> Any:
        return lambda *args, **kwargs: None

    def state_dict(self) -> dict[str, Any]:
        return {}


@functools.cache
def library_and_model(system: str, folder: str) -> tuple[Any, Any]:
    kind = "AutoModelForCausalLM" if _is_causal(folder) else "AutoModelForSeq2SeqLM"
    if system == "transformers":
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        return transformers, getattr(transformers, kind).from_pretrained(folder, dtype="float32")
    import seqport

    return seqport, getattr(seqport, kind).from_pretrained(folder, backend=system, device="cpu")


def trainer_for(system: str, folder: str, scratch: str, model: Any = None, **settings: Any) -> Any:
    from seqport import DataCollatorForSeq2Seq

    library, loaded = library_and_model(system, folder)
    settings |= {"use_cpu": True, "disable_tqdm": True, "log_level": "error", "save_strategy": "no"}
    args = library.Seq2SeqTrainingArguments(scratch, train_sampling_strategy="sequential", **settings)
    collator = DataCollatorForSeq2Seq(model=loaded, return_tensors="pt" if system == "transformers" else "np")
    trainer = library.Seq2SeqTrainer(model or loaded, args, collator)
    if system == "transformers":
        trainer.remove_callback(library.PrinterCallback)
    return trainer


def train(system: str, folder: str, rows: Rows) -> Result:
    """Each library's own trainer. The rate is tiny so that every round starts from much the same weights."""
    gc.collect()  # the last round's optimizer
    if system == "transformers" and _is_causal(folder):
        rows = [
            {"input_ids": row["input_ids"] + row["labels"], "labels": [-100] * len(row["input_ids"]) + row["labels"]}
            for row in rows
        ]
    with tempfile.TemporaryDirectory() as scratch:
        options = {"num_train_epochs": 1, "learning_rate": 1e-12, "predict_with_generate": False}
        trainer, stopwatch = trainer_for(system, folder, scratch, **options), Stopwatch()
        loss = trainer.evaluate(rows[:2])["eval_loss"]
        trainer.train_dataset = rows
        trainer.add_callback(stopwatch)
        trainer.train()
    return Result(stopwatch.times[-1] - stopwatch.times[0], peak_megabytes(), loss)


def generate(system: str, folder: str, rows: Rows, beams: int) -> Result:
    rows = [{"input_ids": row["input_ids"]} for row in rows]
    if system == "ctranslate2":
        return _translate(folder, rows, beams)
    if system == "transformers" and _is_causal(folder):
        return _continue(folder, rows, beams)
    with tempfile.TemporaryDirectory() as scratch:
        trainer = trainer_for(system, folder, scratch, predict_with_generate=True)
        started = time.perf_counter()
        ids = trainer.predict(rows, max_length=MAX_LENGTH, num_beams=beams).predictions
        seconds = time.perf_counter() - started
    end = trainer.model.config.eos_token_id
    return Result(seconds, peak_megabytes(), [_before(end, row[1:]) for row in ids.tolist()])


def _is_causal(folder: str) -> bool:
    return json.loads(Path(folder, "config.json").read_bytes())["architectures"][0].endswith("ForCausalLM")


def _continue(folder: str, rows: Rows, beams: int) -> Result:
    """Batches padded on the left, since transformers' trainer does not generate with such a model."""
    library, model = library_and_model("transformers", folder)
    tokenizer, found = library.AutoTokenizer.from_pretrained(folder, padding_side="left"), []
    started = time.perf_counter()
    for first in range(0, len(rows), BATCH_SIZE):
        batch = tokenizer.pad(rows[first : first + BATCH_SIZE], return_tensors="pt")
        ids = model.generate(**batch, max_new_tokens=MAX_LENGTH - 1, num_beams=beams)
        found += ids[:, batch["input_ids"].shape[1] :].tolist()
    seconds = time.perf_counter() - started
    return Result(seconds, peak_megabytes(), [_before(model.config.eos_token_id, row) for row in found])


@functools.cache
def _translator(folder: str) -> tuple[Any, list[str]]:
    import ctranslate2

    from seqport.backends.environment import thread_count

    vocabulary = json.loads((Path(folder) / "shared_vocabulary.json").read_bytes())
    return ctranslate2.Translator(folder, compute_type="float32", intra_threads=thread_count()), vocabulary


def _translate(folder: str, rows: Rows, beams: int) -> Result:
    translator, vocabulary = _translator(folder)
    sources = [[vocabulary[token] for token in row["input_ids"]] for row in rows]
    rules = json.loads((Path(folder) / GENERATION_RULES).read_bytes())
    first, last = rules.get("forced_bos_token_id"), rules.get("forced_eos_token_id")
    started = time.perf_counter()
    results = translator.translate_batch(
        sources,
        target_prefix=None if first is None else [[vocabulary[first]]] * len(sources),
        max_batch_size=BATCH_SIZE,
        beam_size=beams,
        max_decoding_length=MAX_LENGTH - (1 if last is None else 2),  # less the start token, and a forced end
        no_repeat_ngram_size=rules.get("no_repeat_ngram_size") or 0,
    )
    seconds, ids = time.perf_counter() - started, {token: place for place, token in enumerate(vocabulary)}
    return Result(seconds, peak_megabytes(), [[ids[token] for token in result.hypotheses[0]] for result in results])


def _before(end: int, tokens: list[int]) -> list[int]:
    return tokens[: tokens.index(end)] if end in tokens else tokens
