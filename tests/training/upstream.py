"""The same run in transformers' own trainer."""

import numpy as np
import pytest

from seqport import DataCollatorForSeq2Seq
from tests import reference
from tests.training.runs import ROWS, logged

TEN_STEPS = {"max_steps": 10, "warmup_steps": 2, "weight_decay": 0.1, "learning_rate": 3e-3, "logging_steps": 1}
TEN_STEPS |= {"train_sampling_strategy": "sequential", "save_strategy": "no"}


def upstream(model, folder, output_dir, overriding=lambda trainer: trainer, compute_loss_func=None, **settings):
    import transformers

    collator = DataCollatorForSeq2Seq(model=model)
    settings = TEN_STEPS | {"per_device_train_batch_size": 4, "use_cpu": True, "disable_tqdm": True} | settings
    trainer = overriding(transformers.Seq2SeqTrainer)(
        reference.load(folder),
        transformers.Seq2SeqTrainingArguments(output_dir, **settings),
        data_collator=lambda rows: reference.tensors(collator(rows)),
        train_dataset=ROWS,
        compute_loss_func=compute_loss_func,
    )
    trainer.train()
    return trainer


def assert_same_run(ours, theirs):
    assert len(logged(ours)) == 10
    np.testing.assert_allclose(logged(ours), logged(theirs), atol=1e-4, rtol=0)
    np.testing.assert_allclose(logged(ours, "grad_norm"), logged(theirs, "grad_norm"), rtol=1e-3)
    np.testing.assert_allclose(logged(ours, "learning_rate"), logged(theirs, "learning_rate"), rtol=1e-9)
    np.testing.assert_allclose(logged(ours, "epoch"), logged(theirs, "epoch"))
    assert logged(ours, "train_loss") == pytest.approx(logged(theirs, "train_loss"), abs=1e-4)
