"""What each rank of test_ranks.py runs: every scenario that ends well, and then the death of one of them."""

import json
import os
import signal
import sys
from pathlib import Path

from seqport import TrainerCallback, UsageError, get_backend
from seqport.backends import ranks
from seqport.data import Example, TokenizedDataset
from tests.devices import tiny
from tests.objectives import runs as objectives
from tests.rows import random_rows

# Two ranks take four rows an update, so an epoch's last update has one row, and leaves a rank with none.
ROWS = random_rows(9)
STEPS = 6
BUCKET_SIZE = 20_000


class AtStep(TrainerCallback):
    def __init__(self, step, action):
        self.step, self.action = step, action

    def on_step_end(self, args, state, control, **_):
        if state.global_step == self.step:
            self.action()


def trainer_for(backend, folder, *callbacks, dropout=0.0, **settings):
    """The same effective batch for any number of ranks, whose own random weights differ."""
    model = tiny.model(backend, dropout=dropout, seed=backend.rank)
    defaults = {"per_device_train_batch_size": 4 // backend.world_size, "max_steps": STEPS, "full_determinism": True}
    return tiny.trainer(model, folder, ROWS, callbacks, **defaults | settings)


def comparable_results(backend, folder):
    """What must not depend on the number of ranks."""
    plain = trainer_for(backend, folder / "plain")
    accumulating = {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 4 // backend.world_size}
    dropping = trainer_for(backend, folder / "dropping", dropout=0.1, **accumulating)
    results = {}
    for name, trainer in {"plain": plain, "dropping": dropping}.items():
        trainer.train()
        results[name] = tiny.logged(trainer) + tiny.logged(trainer, "grad_norm")
    for count in (5, 1):
        output = plain.predict(ROWS[:count], num_beams=2, no_repeat_ngram_size=2)
        results[f"{count} rows"] = [output.predictions.tolist(), output.label_ids.tolist(), output.metrics["test_loss"]]
    for name in objectives.SETTINGS:
        size = {"per_device_train_batch_size": 4 // backend.world_size}
        trainer = objectives.trainer_for(name, tiny.model(backend, dropout=0.1), folder / name, **size)
        trainer.train()
        results[name] = objectives.history(trainer)
    return results | {way: on_long_documents(backend, folder / way, way) for way in ("windows", "parts")}


def on_long_documents(backend, folder, way):
    examples = [Example(n, tiny.text_of(row), ("w3 w4 w5",)) for n, row in enumerate(ROWS)]
    lengths = {"max_source_length": 99 if way == "windows" else 12, "max_target_length": 8}
    trainer = trainer_for(backend, folder, dropout=0.1, max_steps=2, generation_max_length=4)
    trainer.model.config.task_specific_params = {"summarization": {"long_documents": way, "window_length": 12}}
    trainer.train_dataset = rows = TokenizedDataset(examples, tiny.word_tokenizer(), long_documents=way, **lengths)
    trainer.train()
    summaries = trainer.predict(rows).predictions.tolist()
    return [tiny.logged(trainer), summaries, [list(map(list, parts)) for parts in rows.parts]]


def interrupted(backend, folder):
    """Only the second rank hears of either request."""

    def on_second_rank(step, action):
        return AtStep(step if backend.rank == 1 else None, action)

    save_now = on_second_rank(2, (folder / "save_now").touch)
    trainer = trainer_for(backend, folder, save_now, on_second_rank(4, lambda: os.kill(os.getpid(), signal.SIGTERM)))
    try:
        trainer.train()
    except SystemExit as stop:
        return [stop.code, trainer.state.global_step]


def messages_of_an_update(backend, folder):
    """The sizes of the large ones, in an update of two micro-batches."""
    sizes, all_reduce = [], backend.ranks.all_reduce
    backend.ranks.all_reduce = lambda x: sizes.append(int(x.shape[0])) or all_reduce(x)
    settings = {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 2, "max_steps": 2}
    trainer_for(backend, folder, AtStep(1, sizes.clear), **settings).train()
    backend.ranks.all_reduce = all_reduce
    return [size for size in sizes if size > 10]


def error_of(action):
    try:
        action()
    except UsageError as error:
        return str(error)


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
    results["apart"] = error_of(trainer_for(backend, folder / ("seen by one" if backend.rank == 0 else "empty")).train)
    results |= {"backend": backend.name, "text": backend.ranks.first_text(f"摘要 {backend.rank}"), "pid": os.getpid()}
    (folder / f"rank-{backend.rank}.json").write_text(json.dumps(results), encoding="utf-8")

    death = AtStep(2 if backend.rank == 1 else None, lambda: os.kill(os.getpid(), signal.SIGKILL))
    trainer_for(backend, folder / "killed", death).train()
    (folder / "survived").touch()


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
