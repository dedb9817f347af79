import numpy as np
import pytest

from seqport.backends import memory
from tests.devices import tiny
from tests.rows import random_rows

ROWS = random_rows(7)


def too_much(backend):
    column = backend.asarray(np.ones((2**22, 1), np.float32))
    return backend.to_numpy(backend.matmul(column, column, transpose_b=True))  # 64 TB


def holding_two_rows(backend):
    """A model that meets the framework's own error with more."""
    model = tiny.model(backend, dropout=0.1)
    encode = model._encoder_pass
    model._encoder_pass = lambda sources, *rest: encode(sources, *rest) if len(sources.rows) < 3 else too_much(backend)
    return model


def results(model, folder, **settings):
    sizes = {"per_device_train_batch_size": 7, "per_device_eval_batch_size": 5, "full_determinism": True}
    trainer = tiny.trainer(model, folder, ROWS, max_steps=2, **sizes, **settings)
    trainer.train()
    output = trainer.predict(ROWS)
    return [*tiny.logged(trainer), output.metrics["test_loss"], *output.predictions.ravel(), *output.label_ids.ravel()]


def test_halving_the_batch_changes_no_result(backend, tmp_path, caplog):
    found = results(holding_two_rows(backend), tmp_path / "halved", auto_find_batch_size=True)
    assert found == pytest.approx(results(tiny.model(backend, dropout=0.1), tmp_path / "whole"), rel=1e-4)
    assert [record.args[0] for record in caplog.records if "Memory ran out" in record.msg] == [4, 2, 3, 2]


def test_without_the_flag_the_error_says_what_to_lower(backend, tmp_path):
    with pytest.raises((RuntimeError, MemoryError)) as raised:
        results(holding_two_rows(backend), tmp_path)
    assert "Lower `per_device_train_batch_size`" in memory.advice_in(raised.value)


def test_evaluation_encodes_each_source_once(backend, tmp_path):
    model, encoded = tiny.model(backend), []
    encode = model._encoder_pass
    model._encoder_pass = lambda sources, *rest: encoded.extend(sources.rows) or encode(sources, *rest)
    assert {"test_loss", "test_gen_len"} <= tiny.trainer(model, tmp_path, None).predict(ROWS[:4]).metrics.keys()
    assert len(encoded) == 4
