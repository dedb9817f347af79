"""The trainer knows a model by the protocol alone."""

import numpy as np

from seqport import DataCollatorForSeq2Seq
from tests.native.common import assert_resumes, loss_curve, read_json, trainer_for
from tests.reference import VOCABULARY


class Bigram:
    """Predicts each token from the one before it, and inherits from nothing."""

    def __init__(self, backend):
        self.backend = backend
        self.table = backend.parameter(np.zeros((VOCABULARY, VOCABULARY)))

    def trainable_parameters(self):
        return {"table": self.table}

    def loss(self, batch, *, label_smoothing=0.0, dropout=None):
        logits, labels = self.backend.take(self.table, batch["decoder_input_ids"].ravel()), batch["labels"].ravel()
        return self.backend.cross_entropy(logits, labels, label_smoothing), int((labels != -100).sum())

    def generate(self, input_ids, attention_mask=None, *, max_length, **settings):
        successors, ids = self.backend.to_numpy(self.table).argmax(1), [0]
        while len(ids) < max_length:
            ids.append(successors[ids[-1]])
        return np.tile(ids, (len(input_ids), 1))

    def save_pretrained(self, save_directory):
        np.save(save_directory / "table.npy", self.backend.to_numpy(self.table))


class Padding:
    pad_token_id = 0


def test_a_class_of_ones_own_trains_checkpoints_and_resumes(backend, tmp_path):
    options = {"collator": DataCollatorForSeq2Seq(Padding(), decoder_start_token_id=0), "learning_rate": 0.1}
    assert_resumes(lambda: Bigram(backend), tmp_path, **options)
    assert read_json(tmp_path / "broken" / "checkpoint-6" / "trainer_state.json")["global_step"] == 6

    model = Bigram(backend)
    trainer = trainer_for(model, tmp_path / "tuned", generation_max_length=5, **options)
    curve = loss_curve(trainer)
    assert curve[-1] < curve[0] - 0.5
    assert trainer.predict(trainer.eval_dataset).predictions.shape == (4, 5)
    trainer.save_model()
    np.testing.assert_array_equal(np.load(tmp_path / "tuned" / "table.npy"), backend.to_numpy(model.table))
