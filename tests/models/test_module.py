"""The members that programs for transformers use, against transformers."""

import numpy as np
import pytest

from seqport import AutoModelForSeq2SeqLM, UsageError, add_adapter, set_seed
from seqport.backends import on_host
from tests import reference
from tests.parity import assert_same_numbers
from tests.rows import collate, random_rows
from tests.training.runs import trained


@pytest.mark.parametrize("variant", reference.VARIANTS)
def test_parameters_are_named_and_counted_as_in_transformers(tiny_model, tiny_folder, variant):
    model, peer = tiny_model(variant), reference.load(tiny_folder(variant))
    shapes = [{name: tuple(x.shape) for name, x in each.named_parameters()} for each in (model, peer)]
    assert shapes[0] == shapes[1]
    assert len(list(model.parameters())) == len(shapes[1])
    # An untied model never reads its shared table, which only we freeze.
    for options in ({}, {"only_trainable": "untied" not in variant}, {"exclude_embeddings": True}):
        assert model.num_parameters(**options) == peer.num_parameters(**options)


@pytest.mark.parametrize("variant", ["t5", "t5-1.1", "bart", "pegasus-untied"])
@pytest.mark.parametrize(("asked", "size"), [((50, 8), 56), ((40,), 40)])
def test_a_resized_model_keeps_its_rows_and_opens_in_transformers(tiny_model, variant, asked, size, tmp_path):
    model = tiny_model(variant)
    before = model.state_dict()
    model.resize_token_embeddings(*asked)
    for name, array in model.state_dict().items():
        kept = tuple(slice(min(sizes)) for sizes in zip(array.shape, before[name].shape, strict=True))
        np.testing.assert_array_equal(array[kept], before[name][kept])
    model.save_pretrained(tmp_path)
    peer = reference.load(tmp_path)
    assert peer.config.vocab_size == size
    assert_same_numbers(model, peer, collate(model, random_rows(4, vocabulary=size)))


def test_an_adapter_on_a_resized_model_opens_again(tiny_model, backend, tmp_path, caplog):
    model = add_adapter(tiny_model())
    model.resize_token_embeddings(50)
    rows = random_rows(4, vocabulary=50)
    trained(model, tmp_path, rows, max_steps=2).save_model()
    opened = AutoModelForSeq2SeqLM.from_pretrained(tmp_path, backend=backend)
    losses = [float(on_host(each(**collate(model, rows)).loss)) for each in (model, opened)]
    assert losses[0] == pytest.approx(losses[1], abs=1e-6)
    assert "not those that the adapter was trained on" not in caplog.text


def test_train_switches_dropout_on_and_set_seed_fixes_it_and_samples(tiny_model):
    model = tiny_model(dropout=0.3)
    batch = collate(model, random_rows(3))

    def draws(seed):
        set_seed(seed)
        model.train()
        losses = [float(on_host(model(**batch).loss)) for _ in range(2)]
        return losses, model.generate(batch["input_ids"], do_sample=True, temperature=5.0, max_length=6).tolist()

    first = draws(1)
    assert first == draws(1)
    assert all(a != b for a, b in zip(first, draws(2), strict=True))
    assert len({*first[0], *(float(on_host(model.eval()(**batch).loss)) for _ in range(2))}) == 3


def test_to_accepts_where_the_model_is_and_explains_the_rest(tiny_model, backend):
    model = tiny_model()
    assert model.to(model.device).to(backend.device).to("float32") is model
    with pytest.raises(UsageError, match="Load it with `device='ascend'`" if backend.device == "cpu" else "Load it"):
        model.to("npu" if backend.device == "cpu" else "cpu")
    with pytest.raises(UsageError, match="`bf16`"):
        model.to(dtype="bfloat16")


def test_parameters_frozen_in_the_frameworks_way_stay_as_they_are(tiny_model, backend, tmp_path):
    model = tiny_model()
    before = model.state_dict()
    for name, parameter in model.named_parameters():
        if name.startswith("encoder"):
            setattr(parameter, *("stop_gradient", True) if backend.name == "paddle" else ("requires_grad", False))
    after = trained(model, tmp_path, max_steps=1).model.state_dict()
    assert {name for name in before if (before[name] == after[name]).all()} == {n for n in before if "encoder" in n}


def test_a_plain_torch_loop_trains_as_it_does_on_transformers(tiny_folder):
    import torch

    ours = AutoModelForSeq2SeqLM.from_pretrained(tiny_folder("t5"), backend="torch").to(torch.device("cpu"))
    batch = reference.tensors(collate(ours, random_rows(4)))
    curves = []
    for model in (ours, reference.load(tiny_folder("t5"))):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
        model.train()
        curves.append([])
        for _ in range(3):
            loss = model(**{name: x.to(model.device) for name, x in batch.items()})[0]
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            curves[-1].append(loss.item())
    assert curves[0] == pytest.approx(curves[1], abs=1e-4)
