"""Reading in windows, against transformers' encoder and decoder."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqport import AutoModelForSeq2SeqLM, add_adapter, get_backend
from seqport.long_documents import windows_of
from seqport.models.dropout import Dropout
from tests import reference
from tests.rows import collate, loss_and_gradients, random_rows

WINDOW, HEAD = 13, 3
IN_WINDOWS = {"summarization": {"long_documents": "windows", "window_length": WINDOW}}
# One row fits a window, one is a token too long, and two pass BART's 40 positions.
ROWS = [row for n in (61, 9, 14, 44) for row in random_rows(1, seed=n, source=(n, n + 1))]
ROWS = [row | {"attention_mask": [2] * HEAD + [1] * (len(row["input_ids"]) - HEAD - 1) + [2]} for row in ROWS]


@pytest.fixture
def windowed(tiny_model):
    def load(variant, **options):
        model = tiny_model(variant, **options)
        model.config.task_specific_params = IN_WINDOWS
        return model

    return load


def states_of(peer, ids):
    """Encodes every window, and asks of each token where it has most context."""
    import torch

    def encode(tokens):
        return peer.get_encoder()(input_ids=torch.tensor([tokens])).last_hidden_state[0]

    if len(ids) <= WINDOW:
        return encode(ids)
    head, body, tail = ids[:HEAD], ids[HEAD:-1], ids[-1:]
    width = WINDOW - HEAD - 1
    starts = sorted({min(start, len(body) - width) for start in range(0, len(body), width // 2)})
    encoded = {start: encode(head + body[start : start + width] + tail) for start in starts}
    best = [max(starts, key=lambda start: min(n - start, start + width - 1 - n)) for n in range(len(body))]
    middle = [encoded[start][HEAD + n - start] for n, start in enumerate(best)]
    return torch.stack([*encoded[0][:HEAD], *middle, encoded[starts[-1]][-1]])


@pytest.mark.parametrize("variant", reference.FAMILIES)
def test_loss_gradients_and_tokens_are_those_of_transformers_halves(windowed, tiny_folder, variant):
    import torch
    from transformers.modeling_outputs import BaseModelOutput

    peer, model = reference.load(tiny_folder(variant)), windowed(variant)
    batch = collate(model, ROWS)
    states = [states_of(peer, row["input_ids"])[None] for row in ROWS]
    losses = [
        peer(encoder_outputs=(own,), labels=torch.tensor([row["labels"]])).loss * len(row["labels"])
        for own, row in zip(states, ROWS, strict=True)
    ]
    expected = sum(losses) / sum(len(row["labels"]) for row in ROWS)
    expected.backward()
    loss, gradients = loss_and_gradients(model, batch)
    assert loss == pytest.approx(expected.item(), abs=1e-5)
    theirs = {name: x.grad.numpy() for name, x in peer.named_parameters() if x.grad is not None}
    assert reference.relative_error(gradients, theirs) < 1e-4

    for search in ({"num_beams": 1}, {"num_beams": 3, "no_repeat_ngram_size": 2}):
        outputs = [BaseModelOutput(own.detach()) for own in states]
        written = [peer.generate(encoder_outputs=own, max_length=9, **search)[0] for own in outputs]
        found = model.generate(batch["input_ids"], batch["attention_mask"], max_length=9, **search)
        end = peer.generation_config.eos_token_id
        assert reference.up_to_end(found, end) == reference.up_to_end(written, end)


@pytest.mark.parametrize("adapter", [False, True])
def test_checkpointing_static_shapes_and_splitting_the_step_change_nothing(windowed, tiny_folder, backend, adapter):
    def prepared(model):
        model.config.task_specific_params = IN_WINDOWS
        return add_adapter(model, "lora", dropout=0.2, targets="all-linear") if adapter else model

    def summed(rows, first_row):
        return float(backend.to_numpy(model.loss(collate(model, rows), dropout=Dropout(1, 7, first_row))[0]))

    model = prepared(windowed("t5", **reference.SHALLOW))
    batch = collate(model, ROWS)
    loss, gradients = loss_and_gradients(model, batch, dropout=Dropout(1, 7))
    assert summed(ROWS[:1], 0) + summed(ROWS[1:2], 1) + summed(ROWS[2:], 2) == pytest.approx(summed(ROWS, 0), rel=1e-6)

    other = get_backend(backend.name, backend.device, static_shapes=not backend.static_shapes)
    twin = prepared(AutoModelForSeq2SeqLM.from_pretrained(tiny_folder("t5", **reference.SHALLOW), backend=other))
    model.gradient_checkpointing_enable()
    for each in (twin, model):
        same_loss, same_gradients = loss_and_gradients(each, batch, dropout=Dropout(1, 7))
        assert same_loss == pytest.approx(loss, abs=1e-5)
        assert reference.relative_error(same_gradients, gradients) < 1e-4
    sources = (batch["input_ids"], batch["attention_mask"])
    assert twin.generate(*sources, max_length=6).tolist() == model.generate(*sources, max_length=6).tolist()


@given(st.integers(1, 300), st.integers(8, 40), st.integers(0, 50), st.integers(0, 2))
def test_each_token_is_kept_once_and_in_order(size, length, head, tail):
    windows = windows_of(0, (np.arange(size) < head) | (np.arange(size) >= size - tail), length)
    assert np.concatenate([window.tokens[window.kept] for window in windows]).tolist() == list(range(size))
    assert {len(window.tokens) for window in windows} == {min(size, length)}
