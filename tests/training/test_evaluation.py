import weakref

import numpy as np
import pytest

from seqport import AutoModelForSeq2SeqLM, Seq2SeqTrainer, Seq2SeqTrainingArguments, UsageError
from tests import reference
from tests.devices import tiny
from tests.rows import collate, random_rows
from tests.training.runs import ROWS, logged, trained, trainer_for

GENERATING = {"predict_with_generate": True, "generation_max_length": 9, "per_device_eval_batch_size": 4}


@pytest.mark.parametrize("as_stream", [False, True])
def test_predictions_come_in_order_and_the_loss_is_the_mean_over_all_tokens(
    tiny_model, tiny_folder, tmp_path, as_stream
):
    model, peer = tiny_model("bart"), reference.load(tiny_folder("bart"))
    settings = GENERATING | {"generation_num_beams": 2, "generation_config": {"no_repeat_ngram_size": 1}}
    output = trainer_for(model, tmp_path, **settings).predict(iter(ROWS) if as_stream else ROWS)

    batch = collate(model, ROWS)
    expected = reference.generate(peer, batch, max_length=9, num_beams=2, no_repeat_ngram_size=1)
    assert reference.up_to_end(output.predictions, 2) == expected
    np.testing.assert_array_equal(output.label_ids, batch["labels"])
    assert output.metrics["test_loss"] == pytest.approx(reference.gradients(peer, batch)[0], abs=1e-5)


def test_batches_of_unequal_width_are_joined_with_the_pad_id_which_adds_no_length(tiny_model, tmp_path, monkeypatch):
    model, outputs = tiny_model(), iter([[[0, 5, 1]], [[0, 5, 6, 7, 1]]])
    monkeypatch.setattr(model, "generate", lambda *batch, **settings: np.array(next(outputs)))
    settings = GENERATING | {"per_device_eval_batch_size": 1, "generation_max_length": 5}
    output = trainer_for(model, tmp_path, **settings).predict([ROWS[0], ROWS[0]])
    assert output.predictions.tolist() == [[0, 5, 1, 0, 0], [0, 5, 6, 7, 1]]
    assert (output.metrics["test_gen_len"], output.metrics["test_hit_limit_share"]) == (3, 0.5)


def test_no_logits_outlive_their_batch(tiny_model, tmp_path, monkeypatch):
    model, alive, most = tiny_model(), [], []
    head = model.head

    def watched_head(*arguments):
        most.append(sum(earlier() is not None for earlier in alive))
        logits = head(*arguments)
        alive.append(weakref.ref(logits))
        return logits

    monkeypatch.setattr(model, "head", watched_head)
    trainer_for(model, tmp_path, **GENERATING).evaluate(random_rows(24))
    assert len(most) > 12
    assert max(most) == 0


def test_rows_without_labels_get_predictions_and_no_scores(tiny_model, tmp_path):
    trainer = trainer_for(tiny_model(), tmp_path, compute_metrics=lambda _: {"score": 1}, **GENERATING)
    output = trainer.predict([{"input_ids": row["input_ids"]} for row in ROWS])
    assert (len(output.predictions), output.label_ids) == (len(ROWS), None)
    assert not {"test_loss", "test_score"} & output.metrics.keys()


def test_compute_metrics_unpacks_as_in_transformers(tiny_model, tmp_path):
    def count(prediction):
        predictions, labels, inputs = prediction
        return {"rows": np.int64(len(predictions)), "labels": int((labels != -100).sum()), "first": inputs[1, 0]}

    trainer = trainer_for(tiny_model(), tmp_path, compute_metrics=count, include_for_metrics=["inputs"], **GENERATING)
    metrics = trainer.evaluate({"a": ROWS[:2], "b": ROWS})
    assert (metrics["eval_a_rows"], metrics["eval_b_rows"]) == (2, 14)
    assert metrics["eval_b_labels"] == sum(len(row["labels"]) for row in ROWS)
    assert metrics["eval_a_first"] == ROWS[1]["input_ids"][0]


def test_every_evaluation_and_the_saved_model_share_one_length_limit(tiny_model, tmp_path):
    endless = GENERATING | {"generation_max_length": 30, "generation_config": '{"min_length": 30, "num_beams": 2}'}
    trainer = trained(tiny_model("bart"), tmp_path, eval_dataset=ROWS[:2], eval_strategy="epoch", **endless)
    assert logged(trainer, "eval_hit_limit_share") == [1, 1]
    assert trainer.predict(ROWS[:2]).predictions.shape == (2, 30)
    assert trainer.predict(ROWS[:2], max_length=4).predictions.shape == (2, 4)

    trainer.save_model()
    saved = reference.load(tmp_path).generation_config
    assert (saved.max_length, saved.num_beams) == (30, 2)
    assert AutoModelForSeq2SeqLM.from_pretrained(tmp_path, backend=trainer.backend).generate([[5]]).shape == (1, 30)


def test_smoothing_needs_no_decoder_inputs_from_the_collator(tiny_model, tmp_path):
    def without_decoder_inputs(rows):
        return {name: x for name, x in collate(model, rows).items() if name != "decoder_input_ids"}

    model = tiny_model()
    bare = trained(model, tmp_path / "bare", label_smoothing_factor=0.1, data_collator=without_decoder_inputs)
    assert logged(bare) == logged(trained(tiny_model(), tmp_path / "whole", label_smoothing_factor=0.1))


def test_the_loss_and_model_hooks_are_used(tiny_model, tmp_path):
    class Doubled(Seq2SeqTrainer):
        def __init__(self, model, args, **options):
            super().__init__(args=args, model_init=lambda: model, **options)

        def compute_loss(self, model, inputs, return_outputs=False):
            return super().compute_loss(model, inputs) * 2.0

    plain, doubled = trainer_for(tiny_model(), tmp_path / "a"), trainer_for(tiny_model(), tmp_path / "b", kind=Doubled)
    assert doubled.evaluate(ROWS)["eval_loss"] == pytest.approx(2 * plain.evaluate(ROWS)["eval_loss"])
    assert doubled.train().training_loss == pytest.approx(2 * plain.train().training_loss, rel=1e-3)


def test_logits_are_never_offered_to_compute_metrics(tiny_model, tmp_path):
    with pytest.raises(UsageError, match="predict_with_generate"):
        trainer_for(tiny_model(), tmp_path, compute_metrics=len)


def test_the_trainer_saves_its_settings_and_leaves_the_models_own_alone(tiny_model, tmp_path):
    model = tiny_model()
    before = model.config.to_dict(), model.generation_config.to_dict()
    search = {"predict_with_generate": True, "generation_max_length": 5, "generation_num_beams": 2}
    trainer = trained(model, tmp_path, max_steps=1, **search)
    trainer.predict(ROWS[:2], num_beams=3)
    trainer.save_model()
    assert (model.config.to_dict(), model.generation_config.to_dict()) == before
    saved = type(model.generation_config).from_pretrained(tmp_path)
    assert (saved.max_length, saved.num_beams) == (5, 2)
    trainer.task.store_in(model)
    assert (model.generation_config.max_length, model.generation_config.num_beams) == (5, 2)


def test_a_metric_of_the_wrong_form_is_explained(tiny_model, tmp_path):
    args = Seq2SeqTrainingArguments(tmp_path, generation_max_length=3)
    scoring = {"processing_class": tiny.word_tokenizer(), "metrics": lambda rows: [1.0] * len(rows)}
    with pytest.raises(UsageError, match="a dict of scores for each prediction"):
        Seq2SeqTrainer(tiny_model(), args, **scoring).predict(ROWS[:2])
