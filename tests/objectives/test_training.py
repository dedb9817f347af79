"""What holds for likelihood holds for each objective."""

import contextlib
import itertools
import os
import signal

import numpy as np
import pytest

from seqport import AutoModelForSeq2SeqLM, Objective, Seq2SeqTrainer, UsageError, add_adapter, get_backend
from seqport.objectives import Loss, token_log_probs
from seqport.objectives.rewards import terms_of
from seqport.objectives.whole_summaries import StartingWeights
from tests import reference
from tests.devices import tiny
from tests.devices.rank_worker import AtStep
from tests.objectives import runs
from tests.objectives.runs import SETTINGS, dataset, history, trainer_for
from tests.rows import collate, random_rows

NAMES = pytest.mark.parametrize("name", SETTINGS)


def trained(name, model, folder, **settings):
    trainer = trainer_for(name, model, folder, **settings)
    trainer.train()
    return trainer


def on_torch(**options):
    return tiny.model(get_backend("torch", "cpu"), **options)


@NAMES
def test_a_tiny_model_learns_what_was_planted(backend, tmp_path, name):
    model, rows = tiny.model(backend, "bart"), dataset(name, 4)
    model.generation_config.suppress_tokens = list(range(9, tiny.VOCABULARY))  # so that a search meets w5 at all
    batch = collate(model, [row | {"labels": labels} for labels in ([5, 5], [7, 7]) for row in rows])

    def preference():
        with backend.no_grad():
            wanted, other = backend.to_numpy(token_log_probs(model, batch)).reshape(2, -1).mean(1)
        return wanted - other

    before = preference()
    only_its_own_signal = {"likelihood_weight": 0.0, "num_iterations": 1, "num_candidates": 6, "ranking_margin": 0.5}
    trained(name, model, tmp_path, rows=rows, max_steps=8, learning_rate=0.01, **only_its_own_signal)
    assert preference() > before + 1


@NAMES
def test_accumulation_and_static_shapes_change_nothing(tmp_path, name):
    expected = history(trained(name, on_torch(dropout=0.1), tmp_path / "whole"))
    parts = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2}
    static = tiny.model(get_backend("torch", "cpu", static_shapes=True), dropout=0.1)
    for folder, model in {"parts": on_torch(dropout=0.1), "static": static}.items():
        assert history(trained(name, model, tmp_path / folder, **parts)) == pytest.approx(expected, rel=1e-3, abs=1e-4)


@NAMES
def test_a_run_that_torch_began_resumes_on_any_backend(backend, tmp_path, name):
    expected = history(trained(name, on_torch(), tmp_path / "whole"))
    with pytest.raises(SystemExit):
        trained(name, on_torch(), tmp_path / "run", callbacks=[AtStep(1, lambda: os.kill(os.getpid(), signal.SIGTERM))])
    resumed = trained(name, tiny.model(backend), tmp_path / "run")
    assert history(resumed) == pytest.approx(expected, rel=1e-3, abs=1e-4)


@pytest.mark.parametrize("name", ["dpo", "kto"])
def test_with_an_adapter_the_reference_is_the_base_and_dropout_is_off(tmp_path, name):
    model = add_adapter(on_torch(dropout=0.5), dropout=0.5)
    trainer = trained(name, model, tmp_path, learning_rate=0.02)
    assert tiny.logged(trainer, "margin")[0] == pytest.approx(0, abs=1e-5)
    assert tiny.logged(trainer, "margin")[-1] > 0.05


def test_of_an_adapted_model_only_the_adapter_is_held_twice(tmp_path, monkeypatch):
    model, copied = add_adapter(on_torch()), []
    with monkeypatch.context() as patch:
        clone = model.backend.clone
        patch.setitem(vars(model.backend), "clone", lambda x: copied.append(x.shape) or clone(x))
        start = StartingWeights(model)
    assert copied == [x.shape for x in model.trainable_parameters().values()]
    trained("dpo", model, tmp_path, learning_rate=0.02)
    batch = collate(model, random_rows(2))
    with start.restored():
        np.testing.assert_allclose(model(**batch).logits, on_torch()(**batch).logits.detach(), atol=1e-6)


@pytest.mark.parametrize("name", ["dpo", "grpo"])
def test_a_model_of_transformers_takes_an_objective(tiny_folder, tmp_path, name):
    folder = tiny_folder("t5")
    theirs = trained(name, reference.load(folder), tmp_path / "theirs")
    ours = trained(name, AutoModelForSeq2SeqLM.from_pretrained(folder, backend="torch"), tmp_path / "ours")
    assert np.isfinite(history(theirs)).all()
    assert name == "grpo" or history(theirs) == pytest.approx(history(ours), abs=1e-3)  # it draws other samples


def test_candidates_of_one_source_share_its_pass_through_the_encoder(tiny_model, tiny_folder, monkeypatch):
    model, rows = tiny_model("bart"), random_rows(6)
    alone = collate(model, [row | {"input_ids": rows[n // 3]["input_ids"]} for n, row in enumerate(rows)])
    shared = alone | {name: alone[name][::3] for name in ("input_ids", "attention_mask")}
    encoded, encode = [], model._encode
    monkeypatch.setattr(
        model, "_encode", lambda sources, *rest: encoded.append(len(sources.rows)) or encode(sources, *rest)
    )
    logits = reference.logits(reference.load(tiny_folder("bart")), alone)
    log_probs = logits - np.log(np.exp(logits).sum(-1, keepdims=True))
    expected = np.take_along_axis(log_probs, np.maximum(alone["labels"], 0)[:, :, None], 2)[:, :, 0]
    found = model.backend.to_numpy(token_log_probs(model, shared))
    np.testing.assert_allclose(found, expected * (alone["labels"] >= 0), atol=1e-4)
    assert encoded == [2]


def test_brio_makes_its_candidates_once(tmp_path, monkeypatch):
    expected = history(trained("brio", on_torch(), tmp_path / "whole"))
    with pytest.raises(SystemExit):
        trained(
            "brio", on_torch(), tmp_path / "run", callbacks=[AtStep(1, lambda: os.kill(os.getpid(), signal.SIGTERM))]
        )
    model = on_torch()
    monkeypatch.setattr(model, "generate", None)
    assert history(trained("brio", model, tmp_path / "run")) == pytest.approx(expected, rel=1e-3, abs=1e-4)


def test_a_run_does_not_resume_under_other_settings(tmp_path):
    with pytest.raises(SystemExit):
        trained("dpo", on_torch(), tmp_path, callbacks=[AtStep(1, lambda: os.kill(os.getpid(), signal.SIGTERM))])
    with pytest.raises(UsageError, match=r"the objective \(dpo with beta 0.5.* then, dpo with beta 0.2"):
        trained("dpo", on_torch(), tmp_path, beta=0.2)


@pytest.mark.parametrize(("bad", "message"), [(float("nan"), "is nan"), (None, "failed .TypeError")])
def test_a_reward_that_fails_names_its_row_after_a_save(tmp_path, monkeypatch, bad, message):
    settings = {"num_iterations": 1, "train_sampling_strategy": "sequential", "per_device_train_batch_size": 2}
    expected = history(trained("grpo", on_torch(), tmp_path / "whole", **settings))
    culprit, sound = dataset("grpo").examples[3].text, runs.share_of_w5

    def failing(predictions, sources, references):
        values = sound(predictions, sources, references)
        return [bad if source == culprit else value for source, value in zip(sources, values, strict=True)]

    with monkeypatch.context() as patch, pytest.raises(UsageError, match=f"{message}.* for the row with id 3 "):
        patch.setattr(runs, "share_of_w5", failing)
        trained("grpo", on_torch(), tmp_path / "run", **settings)
    assert (tmp_path / "run" / "checkpoint-1").is_dir()
    assert history(trained("grpo", on_torch(), tmp_path / "run", **settings)) == pytest.approx(expected, abs=1e-5)


def test_a_reward_is_a_weighted_sum():
    assert list(terms_of("rouge")) == [(1, "rouge")]
    assert list(terms_of("0.5*rouge + faithfulness*2 - 1e-2 * my.module:f")) == [
        (0.5, "rouge"),
        (2, "faithfulness"),
        (-0.01, "my.module:f"),
    ]
    for wrong in ("bleu", "rouge faithfulness", "rouge +", "", "2"):
        with pytest.raises(UsageError, match="`reward` must be"):
            terms_of(wrong)


def test_rows_of_token_ids_serve_too(tmp_path):
    tokenized, tokenizer = dataset("dpo"), tiny.word_tokenizer()
    rejected = (tokenizer(example.columns["rejected"])["input_ids"] for example in tokenized.examples)
    rows = [row | {"rejected_labels": ids} for row, ids in zip(tokenized, rejected, strict=True)]
    found = history(trained("dpo", on_torch(), tmp_path / "ids", rows=rows))
    assert found == history(trained("dpo", on_torch(), tmp_path / "text"))


def test_an_objective_of_ones_own_is_one_small_class(tmp_path):
    class ByRow(Objective):
        metrics = ("tokens",)

        def loss(self, model, batch, dropout):
            tokens = (batch["labels"] != -100).sum()
            return Loss(-token_log_probs(model, batch, dropout).sum(), len(batch["labels"]), {"tokens": tokens})

    rows = random_rows(4)
    plain = tiny.trainer(on_torch(), tmp_path / "plain", rows, max_steps=1)
    own = Seq2SeqTrainer(
        on_torch(), tiny.trainer(on_torch(), tmp_path / "own", rows, max_steps=1).args, None, rows, objective=ByRow()
    )
    plain.train()
    own.train()
    tokens = sum(len(row["labels"]) for row in rows) / 4
    assert tiny.logged(own, "tokens") == [tokens]
    assert tiny.logged(own)[0] == pytest.approx(tiny.logged(plain)[0] * tokens)


@pytest.mark.parametrize("operator", ["clone", "assign"])
@pytest.mark.parametrize("moment", [0.3, 0.7], ids=["on the way to the starting weights", "on the way back"])
def test_memory_running_out_while_the_weights_are_swapped_changes_nothing(
    backend, tmp_path, monkeypatch, moment, operator
):
    settings = {"auto_find_batch_size": True, "learning_rate": 0.02}
    (expected := trainer_for("dpo", tiny.model(backend), tmp_path / "unbroken", **settings)).train()
    model = tiny.model(backend)
    restored, original = StartingWeights.restored, getattr(type(backend), operator)
    swaps, calls = itertools.count(1), itertools.count()

    def failing(*given):
        if next(calls) == int(moment * 2 * len(model.trainable_parameters())):
            raise MemoryError
        return original(*given)

    @contextlib.contextmanager
    def failing_in_the_second_step(self):
        with monkeypatch.context() as patch:
            if next(swaps) == 2:
                patch.setattr(type(backend), operator, failing)
            with restored(self):
                yield

    monkeypatch.setattr(StartingWeights, "restored", failing_in_the_second_step)
    (trainer := trainer_for("dpo", model, tmp_path / "run", **settings)).train()
    assert next(swaps) == 5  # The second of three steps was repeated.
    np.testing.assert_allclose(tiny.logged(trainer), tiny.logged(expected), atol=1e-4)
