"""Seeded rows of token ids."""

import numpy as np

from seqport.collators import DataCollatorForSeq2Seq


def random_rows(count, seed=0, source=(3, 30), target=(2, 12), vocabulary=47):
    random = np.random.default_rng(seed)

    def ids(lengths):
        return random.integers(3, vocabulary, random.integers(*lengths)).tolist()

    return [{"input_ids": ids(source), "labels": ids(target)} for _ in range(count)]


def collate(model, rows, **options):
    return DataCollatorForSeq2Seq(model=model, **options)(rows)


def loss_and_gradients(model, batch, **options):
    """The mean loss, and its gradient by parameter name."""
    backend, parameters = model.backend, model.trainable_parameters()
    count = float((batch["labels"] != -100).sum())
    loss, found = backend.value_and_grad(lambda: model.loss(batch, **options)[0] / count, list(parameters.values()))
    return float(backend.to_numpy(loss)), dict(zip(parameters, map(backend.to_numpy, found), strict=True))
