"""What each rank of test_ranks.py runs: every scenario that ends well, and then the death of one of them."""

import json
import os
import signal
import sys
from pathlib import Path

import numpy as np

from seqport import (
    AutoModelForCausalLM,
    DataCollatorForSeq2Seq,
    Seq2SeqTrainer,
    Seq2SeqTrainingArguments,
    TrainerCallback,
    UsageError,
    add_adapter,
    get_backend,
)
from seqport.backends import ranks
from seqport.data import Example, TokenizedDataset
from tests import reference
from tests.devices import tiny
from tests.objectives import runs as objectives
from tests.rows import random_rows

# Two ranks take four rows an update, so an epoch's last update has one row, and leaves a rank with none.
ROWS = random_rows(9)
STEPS = 6
BUCKET_SIZE = 20_000
QWEN = {"model_type": "qwen3", "vocab_size": 47, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
QWEN |= {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 16, "initializer_range": 0.2}
QWEN |= {"pad_token_id": 0, "eos_token_id": 1, "attention_dropout": 0.1, "tie_word_embeddings": True}


class AtStep(TrainerCallback):
    def __init__(self, step, action):
        self.step, self.action = step, action

    def on_step_end(self, args, state, control, **_):
        if state.global_step == self.step:
            self.action()


def trainer_for(backend, folder, *callbacks, dropout=0.0, **settings):
    """The same effective batch for any number of ranks, whose own random weights differ."""
    model = tiny.model(backend, dropout=dropout, seed=backend.ranks.rank)
    defaults = {"per_device_train_batch_size": 4 // backend.ranks.size, "max_steps": STEPS, "full_determinism": True}
    return tiny.trainer(model, folder, ROWS, callbacks, **defaults | settings)


def sharded_results(backend, folder, fsdp):
    """Each family, adapters, clipping, recomputation and evaluation within training."""
    models = {family: tiny.model(backend, family, dropout=0.1) for family in tiny.FAMILIES}
    models["qwen3"] = AutoModelForCausalLM.from_config(QWEN, backend=backend)
    models["adapter"] = add_adapter(tiny.model(backend, dropout=0.1), "dora", dropout=0.1)
    models["windows"] = tiny.model(backend, "bart")
    models["windows"].config.task_specific_params = {"summarization": {"long_documents": "windows", "window_length": 8}}
    usual = {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 4 // backend.ranks.size, "fsdp": fsdp}
    usual |= {"max_steps": 4, "max_grad_norm": 0.5, "weight_decay": 0.1, "full_determinism": True}
    special = {"pegasus": {"gradient_checkpointing": True}, "t5": {"load_best_model_at_end": True, "save_steps": 2}}
    special["t5"] |= {"eval_strategy": "steps", "eval_steps": 2, "save_strategy": "steps"}
    special["bart"] = {} if backend.name == "torch" else {"optim": "adafactor"}
    if backend.name == "torch":
        models["transformers"] = reference.build("t5")
        special["transformers"] = {"gradient_checkpointing": True}
    results = {}
    for name, model in models.items():
        args = Seq2SeqTrainingArguments(folder / name, **tiny.SETTINGS | usual | special.get(name, {}))
        trainer = Seq2SeqTrainer(model, args, DataCollatorForSeq2Seq(model=model), ROWS, ROWS[:3])
        trainer.train()
        figures = [
            x for figure in ("loss", "grad_norm", "eval_loss", "eval_gen_len") for x in tiny.logged(trainer, figure)
        ]
        results[name] = [figures, trainer.predict(ROWS[:3]).predictions.tolist()]
        results["state"] = (
            sum(int(np.prod(x.shape)) for x in trainer.optimizer.state.values()) if name == "t5" else results["state"]
        )
    return results


def of_objectives(backend, folder, **settings):
    results = {}
    for name in objectives.SETTINGS:
        size = {"per_device_train_batch_size": 4 // backend.ranks.size}
        trainer = objectives.trainer_for(name, tiny.model(backend, dropout=0.1), folder / name, **size, **settings)
        trainer.train()
        results[name] = objectives.history(trainer)
    return results


def comparable_results(backend, folder):
    """What must not depend on the number of ranks."""
    plain = trainer_for(backend, folder / "plain")
    accumulating = {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 4 // backend.ranks.size}
    dropping = trainer_for(backend, folder / "dropping", dropout=0.1, **accumulating)
    results = {}
    for name, trainer in {"plain": plain, "dropping": dropping}.items():
        trainer.train()
        results[name] = tiny.logged(trainer) + tiny.logged(trainer, "grad_norm")
    for count in (5, 1):
        output = plain.predict(ROWS[:count], num_beams=2, no_repeat_ngram_size=2)
        results[f"{count} rows"] = [output.predictions.tolist(), output.label_ids.tolist(), output.metrics["test_loss"]]
    results |= of_objectives(backend, folder)
    results["sharded"] = sharded_results(backend, folder / "sharded", "full_shard" if backend.ranks.size > 1 else None)
    return results | {way: on_long_documents(backend, folder / way, way) for way in ("windows", "parts")}


def on_long_documents(backend, folder, way):
    examples = [Example(n, tiny.text_of(row), ("w3 w4 w5",)) for n, row in enumerate(ROWS)]
    lengths = {"max_source_length": 99 if way == "windows" else 12, "max_target_length": 8}
    model, tokenizer = tiny.model(backend, dropout=0.1, seed=backend.ranks.rank), tiny.word_tokenizer()
    model.config.task_specific_params = {"summarization": {"long_documents": way, "window_length": 12}}
    rows = TokenizedDataset(examples, tokenizer, long_documents=way, **lengths)
    args = trainer_for(backend, folder, max_steps=2, generation_max_length=4).args
    trainer = Seq2SeqTrainer(model, args, train_dataset=rows, processing_class=tokenizer)
    trainer.train()
    output = trainer.predict(rows)
    return [tiny.logged(trainer), output.predictions.tolist(), [list(map(list, row.parts)) for row in output.rows]]


def interrupted(backend, folder, **settings):
    """Only the second rank hears of either request."""

    def on_second_rank(step, action):
        return AtStep(step if backend.ranks.rank == 1 else None, action)

    save_now = on_second_rank(2, (folder / "save_now").touch)
    trainer = trainer_for(
        backend, folder, save_now, on_second_rank(4, lambda: os.kill(os.getpid(), signal.SIGTERM)), **settings
    )
    try:
        trainer.train()
    except SystemExit as stop:
        return [stop.code, trainer.state.global_step]


def messages_of_an_update(backend, folder):
    """The sizes of the large ones in an update of two micro-batches, and how many left during a backward pass."""
    sizes, early, packed = [], [], backend.ranks.packed

    def watched(tensors):
        early.append(backend.name == "torch" and sys.modules["torch"]._C._current_graph_task_id() >= 0)
        sizes.append(int((message := packed(tensors)).shape[0]))
        return message

    backend.ranks.packed = watched
    settings = {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 2, "max_steps": 2}
    trainer_for(backend, folder, AtStep(1, sizes.clear), AtStep(1, early.clear), **settings).train()
    backend.ranks.packed = packed
    return [size for size in sizes if size > 10], sum(early)


def error_of(action):
    try:
        action()
    except UsageError as error:
        return str(error)


def differing(backend, folder):
    settings, data, weights = (trainer_for(backend, folder, seed=42 + backend.ranks.rank * (n == 0)) for n in range(3))
    data.train_dataset = ROWS[backend.ranks.rank :]
    weights.model.name_or_path = "a pretrained model"
    return [error_of(trainer.train) for trainer in (settings, data, weights)]


def watch_writes(folder):
    written = []

    def listen(event, arguments):
        writes = event in ("os.mkdir", "os.rename") or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))
        if writes and str(arguments[0]).startswith(str(folder)):
            written.append(Path(arguments[0]).name)

    sys.addaudithook(listen)
    return written


def main(device, folder):
    backend = get_backend("auto", device)
    ranks.BUCKET_SIZE = BUCKET_SIZE  # a few messages, where the tiny model would fit in one
    written = watch_writes(folder)
    results = comparable_results(backend, folder)
    results["messages"] = messages_of_an_update(backend, folder / "counted")
    results["interrupted"] = interrupted(backend, folder / "interrupted")

    resumed = trainer_for(backend, folder / "begun alone")
    resumed.train()
    resumed.save_model()
    results["resumed"] = tiny.logged(resumed)
    results["written"] = list(written)
    apart = trainer_for(backend, folder / ("seen by one" if backend.ranks.rank == 0 else "empty"), fsdp="full_shard")
    apart.train()
    results["apart"] = tiny.logged(apart)
    results["sharded objectives"] = of_objectives(backend, folder / "sharded", fsdp="full_shard")
    results["sharded and interrupted"] = interrupted(backend, folder / "sharded and interrupted", fsdp="full_shard")
    results["differing"] = differing(backend, folder / "differing")
    results |= {
        "backend": backend.name,
        "text": backend.ranks.ask_first(str, f"摘要 {backend.ranks.rank}"),
        "pid": os.getpid(),
    }
    (folder / f"rank-{backend.ranks.rank}.json").write_text(json.dumps(results), encoding="utf-8")

    death = AtStep(2 if backend.ranks.rank == 1 else None, lambda: os.kill(os.getpid(), signal.SIGKILL))
    trainer_for(backend, folder / "killed", death).train()
    (folder / "survived").touch()


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
