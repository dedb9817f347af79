"""What holds for the models of both mindnlp and paddlenlp."""

import importlib
import json

import numpy as np
import pytest

from seqport import AutoModelForSeq2SeqLM, Rouge, UsageError, get_backend, native
from tests import reference
from tests.native import common
from tests.native.common import SEARCHES, loss_curve, trainer_for


def own_class(library, name):
    return getattr(importlib.import_module(f"{library}.transformers"), name)


def mean_loss(model, batch):
    with model.backend.no_grad():
        loss, tokens = model.loss(batch)
    return float(model.backend.to_numpy(loss)) / tokens


@pytest.mark.parametrize("variant", reference.FAMILIES)
def test_training_follows_the_built_in_models_curve(library, backend, expected, tmp_path):
    model = native.load(library, str(expected.folder), backend).wrapped
    assert loss_curve(trainer_for(model, tmp_path)) == pytest.approx(expected.results["built-in curve"], abs=1e-3)


@pytest.mark.parametrize("variant", ["t5", "t5-1.1", "bart", "pegasus"])
def test_the_loss_and_the_summaries_match_transformers(library, backend, expected):
    model, batch = native.load(library, str(expected.folder), backend), expected.batch
    assert mean_loss(model, batch) == pytest.approx(expected.results["loss"], abs=1e-4)
    found = model.generate(batch["input_ids"], batch["attention_mask"], **SEARCHES["greedy"])
    assert reference.up_to_end(found, model.config.eos_token_id) == expected.results["greedy"]


@pytest.mark.parametrize("variant", ["t5", "pegasus"])
def test_beam_search_is_the_librarys_own(library, backend, expected):
    model, batch = native.load(library, str(expected.folder), backend), expected.batch
    found = model.generate(batch["input_ids"], batch["attention_mask"], num_beams=3, max_length=10)

    inputs = {name: model.tensor(batch[name]) for name in ("input_ids", "attention_mask")}
    if library == "paddlenlp":
        direct = model.wrapped.generate(**inputs, num_beams=3, max_new_tokens=9, decode_strategy="beam_search")[0]
    else:
        direct = model.wrapped.generate(**inputs, num_beams=3, max_new_tokens=9)[:, 1:]
    direct = np.pad(backend.to_numpy(direct), [(0, 0), (1, 0)])
    assert reference.up_to_end(found, 1) == reference.up_to_end(direct, 1)
    assert (found != model.generate(batch["input_ids"], batch["attention_mask"], max_length=10)).any()


@pytest.mark.parametrize("variant", ["t5", "pegasus"])
def test_static_shapes_leave_the_loss_alone(library, backend, expected):
    model = native.load(library, str(expected.folder), get_backend(backend.name, "cpu", static_shapes=True))
    assert mean_loss(model, expected.batch) == pytest.approx(expected.results["loss"], abs=1e-4)


@pytest.mark.parametrize("variant", ["pegasus"])
def test_the_librarys_own_pegasus_trains_scores_saves_and_resumes(library, backend, expected, tmp_path):
    pegasus = own_class(library, "PegasusForConditionalGeneration")
    native.load(library, str(expected.folder), backend).save_pretrained(tmp_path / "start")
    common.assert_resumes(lambda: pegasus.from_pretrained(str(tmp_path / "start")), tmp_path)

    def rouge(output):
        texts = [[" ".join(f"w{token}" for token in row if token > 2) for row in rows] for rows in output]
        return Rouge().compute(predictions=texts[0], references=texts[1])

    model = pegasus.from_pretrained(str(tmp_path / "start"))
    trainer = trainer_for(model, tmp_path / "tuned", generation_max_length=8, generation_num_beams=2)
    trainer.compute_metrics, rows = rouge, trainer.train_dataset[:4]
    before = trainer.evaluate(rows)
    trainer.train()
    after = trainer.evaluate(rows)
    assert after["eval_loss"] < before["eval_loss"]
    assert after["eval_rouge1"] > before["eval_rouge1"]

    trainer.save_model()
    reopened = trainer_for(
        pegasus.from_pretrained(str(tmp_path / "tuned")), tmp_path / "new", generation_max_length=None
    )
    assert (reopened.generation_config.num_beams, reopened.generation_config.longest) == (2, 8)
    np.testing.assert_array_equal(reopened.predict(rows).predictions, trainer.predict(rows).predictions)
    built_in = AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "tuned", backend=backend)
    assert (built_in.generation_config.num_beams, built_in.generation_config.longest) == (2, 8)
    assert mean_loss(built_in, expected.batch) == pytest.approx(mean_loss(trainer.model, expected.batch), abs=1e-4)


@pytest.mark.parametrize("variant", ["t5"])
def test_a_run_with_dropout_resumes_exactly(library, backend, expected, tmp_path):
    config = common.read_json(expected.folder / "config.json") | {"dropout_rate": 0.2}
    (tmp_path / "config.json").write_text(json.dumps(config), encoding="utf-8")

    def new_model():
        return native.load(library, str(expected.folder), backend, config=str(tmp_path / "config.json"))

    common.assert_resumes(new_model, tmp_path)
    first_loss = common.read_json(tmp_path / "unbroken" / "trainer_state.json")["log_history"][0]["loss"]
    assert first_loss != pytest.approx(expected.results["built-in curve"][0], abs=1e-3)
    assert mean_loss(new_model(), expected.batch) == pytest.approx(expected.results["loss"], abs=1e-4)


@pytest.mark.parametrize("variant", ["t5"])
def test_adafactor_follows_the_built_in_model(library, backend, expected, tmp_path):
    models = (
        native.load(library, str(expected.folder), backend),
        AutoModelForSeq2SeqLM.from_pretrained(expected.folder, backend=backend),
    )
    options = {"optim": "adafactor", "max_steps": 3, "gradient_accumulation_steps": 2, "label_smoothing_factor": 0.1}
    found, built_in = (loss_curve(trainer_for(model, tmp_path / str(n), **options)) for n, model in enumerate(models))
    assert found == pytest.approx(built_in, abs=1e-3)


@pytest.mark.parametrize("variant", ["t5"])
def test_what_the_wrapper_lacks_is_refused(library, backend, expected, tmp_path):
    model = native.load(library, str(expected.folder), backend)
    with pytest.raises(UsageError, match="gradient_checkpointing"):
        trainer_for(model, tmp_path, gradient_checkpointing=True)
    with backend.autocast("float16"), pytest.raises(UsageError, match="float32 only"):
        model.loss(expected.batch)
    with pytest.raises(UsageError, match="language-model head"):
        native.adopt(own_class(library, "T5Model")(model.config))


def test_the_script_takes_the_library_from_a_recipe(library, references, tmp_path):
    recipe = common.memorising_flags(references / "randeng", tmp_path) | {"model_source": library}
    (tmp_path / "recipe.json").write_text(json.dumps(recipe), encoding="utf-8")
    common.run_script(tmp_path / "recipe.json")

    common.assert_memorised(tmp_path / "out")
    assert (tmp_path / "out" / {"mindnlp": "model.safetensors", "paddlenlp": "model_state.pdparams"}[library]).exists()
    assert sorted(path.name for path in (references / "randeng").iterdir()) == [
        "config.json",
        "pytorch_model.bin",
        "vocab.txt",
    ]
