"""Each kind of adapter against peft, and through the trainer."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import seqport
from seqport import AutoModelForSeq2SeqLM, UsageError, add_adapter, train_only
from seqport.adapters import Adapter, register_adapter
from seqport.adapters.kinds import KINDS
from seqport.models.dropout import Dropout
from tests import reference, surface
from tests.reference import SHALLOW
from tests.rows import collate, loss_and_gradients, random_rows

BUILT_IN = ["lora", "rslora", "dora", "pissa", "lokr", "loha"]
ROWS = random_rows(4, source=(3, 10), target=(2, 6))
ONE_LAYER = {"t5-1.1": SHALLOW, "bart": {"encoder_layers": 1, "decoder_layers": 1}}


class RowGains(Adapter):
    """A kind that the package has never heard of."""

    def initial(self):
        return {"gains": np.zeros((self.outputs, 1))}

    def delta(self):
        return self.linear.weight * self.weights["gains"]


@pytest.fixture
def own_kind():
    register_adapter("row_gains")(RowGains)
    yield
    del KINDS["row_gains"]


def logits(model, batch):
    return real(model.backend.to_numpy(model(**batch).logits), batch)


def real(all_logits, batch):
    return all_logits[batch["labels"] != -100]


def values(model):
    return {name: model.backend.to_numpy(x).copy() for name, x in model.trainable_parameters().items()}


def disturb(model):
    random = np.random.default_rng(0)
    for name, array in values(model).items():
        moved = (array + random.normal(0, 0.1, array.shape)).astype(np.float32)
        model.backend.assign(model.trainable_parameters()[name], model.backend.asarray(moved))
    return model


def made_by_peft(base_folder, folder, config_class, **options):
    import peft
    import torch

    config = getattr(peft, config_class)(task_type="SEQ_2_SEQ_LM", **options)
    model = peft.get_peft_model(reference.load(base_folder), config).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter.add_(torch.randn_like(parameter) * 0.1)
    model.save_pretrained(folder)
    return model


def opened_by_peft(base_folder, folder):
    import peft

    return peft.PeftModel.from_pretrained(reference.load(base_folder), folder, is_trainable=True).eval()


class Crash(seqport.TrainerCallback):
    def on_save(self, args, state, control, **details):
        raise ConnectionAbortedError


def train(model, folder, *callbacks, **settings):
    settings = {"max_steps": 4, "save_steps": 2, "learning_rate": 0.01, "disable_tqdm": True} | settings
    args = seqport.Seq2SeqTrainingArguments(folder, **settings)
    trainer = seqport.Seq2SeqTrainer(model, args, train_dataset=ROWS, callbacks=callbacks)
    trainer.train()
    return trainer


@pytest.mark.parametrize("variant", ["t5-1.1", "bart"])
@pytest.mark.parametrize("kind", BUILT_IN)
def test_peft_opens_an_adapter_with_the_same_logits_and_gradients(tiny_folder, tiny_model, tmp_path, kind, variant):
    model = tiny_model(variant, **ONE_LAYER[variant])
    batch = collate(model, ROWS)
    plain = logits(model, batch)
    model = add_adapter(model, kind, rank=2, alpha=3, targets="all-linear")
    np.testing.assert_allclose(logits(model, batch), plain, atol=1e-4)

    disturb(model).save_pretrained(tmp_path)
    theirs = opened_by_peft(tiny_folder(variant, **ONE_LAYER[variant]), tmp_path)
    expected = real(reference.logits(theirs, batch), batch)
    assert np.abs(expected - plain).max() > 0.01
    np.testing.assert_allclose(logits(model, batch), expected, atol=1e-4)

    found, expected = loss_and_gradients(model, batch)[1], {}
    for name, array in reference.gradients(theirs, batch)[1].items():
        name = name.removeprefix("base_model.model.").replace(".default", "").replace("vector.weight", "vector")
        expected[name] = array[tuple(map(slice, found[name].shape))]  # PiSSA's second half is its fixed start
    assert found.keys() == expected.keys()
    assert reference.relative_error(found, expected) < 1e-4


@pytest.mark.parametrize("kind", [*BUILT_IN, "row_gains"])
def test_merging_and_reopening_change_no_output(tiny_model, backend, own_kind, tmp_path, kind):
    model = disturb(add_adapter(tiny_model("pegasus"), kind, rank=2, dropout=0.5, targets=["v_proj", "fc1"]))
    batch = collate(model, ROWS)
    ask = {"input_ids": batch["input_ids"], "max_length": 5, "num_beams": 2}
    expected = logits(model, batch)
    ids = model.generate(**ask)
    np.testing.assert_array_equal(logits(model, batch), expected)

    model.save_pretrained(tmp_path / "adapter")
    reopened = AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "adapter", backend=backend)
    assert (reopened.adapter_config, reopened.fingerprint) == (model.adapter_config, model.fingerprint)
    np.testing.assert_allclose(logits(reopened, batch), expected, atol=1e-6)

    merged = model.merge_and_unload()
    merged.save_pretrained(tmp_path / "merged")
    np.testing.assert_allclose(logits(merged, batch), expected, atol=1e-4)
    np.testing.assert_array_equal(merged.generate(**ask), ids)
    in_transformers = reference.logits(reference.load(tmp_path / "merged"), batch)
    np.testing.assert_allclose(real(in_transformers, batch), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("config_class", "options"),
    [
        ("LoraConfig", {"r": 3, "lora_alpha": 7, "lora_dropout": 0.1}),
        ("LoraConfig", {"r": 3, "use_dora": True, "use_rslora": True, "target_modules": r"decoder.*\.(k|wo)"}),
        ("LoraConfig", {"r": 2, "rank_pattern": {"v": 4}, "alpha_pattern": {"EncDecAttention.q": 3}}),
        ("LoraConfig", {"r": 2, "use_rslora": True, "layers_to_transform": [1], "target_modules": ["o"]}),
        ("LoraConfig", {"r": 2, "init_lora_weights": "pissa"}),
        ("LoKrConfig", {"r": 1, "alpha": 2, "decompose_both": True, "target_modules": ["q", "wi"]}),
        ("LoKrConfig", {"r": 4, "decompose_factor": 8, "target_modules": ["q", "wi"]}),
        ("LoHaConfig", {"r": 2, "target_modules": ["v", "wo"]}),
    ],
)
def test_an_adapter_made_by_peft_opens_here_and_returns(tiny_folder, backend, tmp_path, config_class, options):
    theirs = made_by_peft(tiny_folder("t5"), tmp_path / "theirs", config_class, **options)
    model = AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "theirs", backend=backend)
    batch = collate(model, ROWS)
    expected = real(reference.logits(theirs, batch), batch)
    np.testing.assert_allclose(logits(model, batch), expected, atol=1e-4)

    model.save_pretrained(tmp_path / "ours")
    returned = opened_by_peft(tiny_folder("t5"), tmp_path / "ours")
    np.testing.assert_allclose(real(reference.logits(returned, batch), batch), expected, atol=1e-4)


@pytest.mark.parametrize("kind", [*BUILT_IN, "row_gains"])
def test_the_loss_falls_and_a_run_resumes_on_another_backend(tiny_folder, backend, own_kind, tmp_path, kind):
    def new(on):
        base = AutoModelForSeq2SeqLM.from_pretrained(tiny_folder("t5", **SHALLOW), backend=on)
        return add_adapter(base, kind, rank=2, dropout=0.1, targets=["v", "wo"])

    whole = new(backend)
    batch, base_before = collate(whole, ROWS), whole.base.state_dict()
    before = loss_and_gradients(whole, batch)[0]
    optimizer = train(whole, tmp_path / "whole").optimizer
    assert loss_and_gradients(whole, batch)[0] < before
    np.testing.assert_equal(whole.base.state_dict(), base_before)
    assert {name.rpartition(".")[0] for name in optimizer.state} == whole.trainable_parameters().keys()
    for file in (tmp_path / "whole" / "checkpoint-2").glob("*.safetensors"):
        assert not {name.removeprefix("base_model.model.") for name in load_file(file)} & base_before.keys()

    torch = seqport.get_backend("torch", "cpu")
    first, second = (backend, torch) if kind in BUILT_IN[::2] else (torch, backend)
    with pytest.raises(ConnectionAbortedError):
        train(new(first), tmp_path / "parts", Crash())
    steps = []
    counter = type("Counter", (), {"on_step_end": lambda self, args, state, *_, **__: steps.append(state.global_step)})
    resumed = train(new(second), tmp_path / "parts", counter).model
    assert steps == [3, 4]
    assert reference.relative_error(values(resumed), values(whole)) < 1e-4


def test_a_resume_with_another_base_or_alpha_is_refused(tiny_model, tmp_path):
    with pytest.raises(ConnectionAbortedError):
        train(add_adapter(tiny_model(**SHALLOW)), tmp_path, Crash())
    other = tiny_model(**SHALLOW)
    for model in (add_adapter(tiny_model(**SHALLOW), alpha=4), add_adapter(disturb(other))):
        with pytest.raises(UsageError, match="its frozen weights or its adapter's settings"):
            train(model, tmp_path)


@pytest.mark.parametrize("kind", ["dora", "lokr"])
def test_recomputing_layers_gives_the_same_gradients_under_dropout(tiny_model, kind):
    model = disturb(add_adapter(tiny_model(**SHALLOW), kind, rank=2, dropout=0.3))
    batch = collate(model, ROWS)
    expected = loss_and_gradients(model, batch, dropout=Dropout(1, 0))[1]
    model.gradient_checkpointing_enable()
    assert reference.relative_error(loss_and_gradients(model, batch, dropout=Dropout(1, 0))[1], expected) < 1e-5


@pytest.mark.parametrize("kind", BUILT_IN)
def test_half_precision_stays_near_the_full_loss(tiny_model, backend, kind):
    model = disturb(add_adapter(tiny_model("bart"), kind, rank=2))
    batch = collate(model, ROWS)
    expected = loss_and_gradients(model, batch)[0]
    for dtype in backend.dtypes[1:]:
        with backend.autocast(dtype):
            assert loss_and_gradients(model, batch)[0] == pytest.approx(expected, rel=0.02)


def test_generation_builds_each_product_once(tiny_model, monkeypatch):
    model, built = add_adapter(tiny_model(), "loha", rank=2), []
    delta = KINDS["loha"].delta
    monkeypatch.setattr(KINDS["loha"], "delta", lambda self: built.append(self) or delta(self))
    model.generate([[5, 6, 7]], min_length=6, max_length=6)
    assert len(built) == len(model.adapters)


def test_prepared_weights_are_packed_once_and_give_the_same_tokens(tiny_model, backend, monkeypatch):
    model = disturb(add_adapter(tiny_model(), rank=2))
    ask = {"input_ids": collate(model, ROWS)["input_ids"], "min_length": 6, "max_length": 6, "num_beams": 2}
    expected = model.generate(**ask)
    prepared = model.prepare_weights()
    np.testing.assert_array_equal(model.generate(**ask, prepared=prepared), expected)
    monkeypatch.setattr(type(backend), "prepare_linear", lambda *_: pytest.fail("a weight was packed again"))
    np.testing.assert_array_equal(model.generate(**ask, prepared=prepared), expected)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"bias": "all"}, "bias='all'"),
        ({"modules_to_save": ["lm_head"]}, "modules_to_save"),
        ({"init_lora_weights": "olora"}, "init_lora_weights='olora'"),
        ({"init_lora_weights": "pissa_niter_4"}, "pissa_niter_4"),
        ({"init_lora_weights": "pissa", "use_dora": True}, "use_dora"),
        ({"option_of_the_future": True}, "option_of_the_future"),
        ({"rank_dropout": 0.1}, "rank_dropout=0.1.*only in training"),
        ({"peft_type": "IA3"}, "type IA3"),
        ({"r": 3}, "belongs to these weights"),
        ({"r": "8"}, "rank must be a whole number"),
        ({"base_model_name_or_path": None}, "names no base model"),
        ({"base_model_name_or_path": "/no/such/base"}, "If it moved, set base_model_name_or_path"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(tiny_model, backend, tmp_path, change, named):
    add_adapter(tiny_model()).save_pretrained(tmp_path)
    (tmp_path / "seqport_adapter.json").unlink()
    path = tmp_path / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_bytes()) | change), encoding="utf-8")
    with pytest.raises(UsageError, match=named):
        AutoModelForSeq2SeqLM.from_pretrained(tmp_path, backend=backend)


def test_a_weight_of_the_head_is_refused_and_so_is_a_changed_base(tiny_model, backend, tmp_path):
    tiny_model().save_pretrained(tmp_path / "base")
    base = AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "base", backend=backend)
    add_adapter(base).save_pretrained(tmp_path / "adapter")
    disturb(tiny_model()).save_pretrained(tmp_path / "base")
    with pytest.raises(UsageError, match=r"not those that the adapter in .* was trained on"):
        AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "adapter", backend=backend)

    file = tmp_path / "adapter" / "adapter_model.safetensors"
    save_file(load_file(file) | {"base_model.model.lm_head.lora_A.weight": np.zeros((8, 16), np.float32)}, file)
    with pytest.raises(UsageError, match=r"lm_head\.lora_A"):
        AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "adapter", backend=backend)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "qlora"}, "Choose one of: lora, rslora"),
        ({"rank": 0}, "rank"),
        ({"dropout": 1.0}, "dropout"),
        ({"targets": ["q", "q_proj"]}, "ends in 'q_proj'. Choose from: q, k, v, o, wi, wo"),
        ({"kind": "pissa", "rank": 17}, "only 16 singular vectors"),
    ],
)
def test_bad_settings_leave_the_model_as_it_was(tiny_model, options, message):
    model = tiny_model()
    with pytest.raises(UsageError, match=message):
        add_adapter(model, **options)
    assert not any(linear.adapter for linear in model.linears.values())


def test_only_matching_parameters_train_and_the_count_is_told(tiny_model, tmp_path, caplog):
    model = tiny_model(**SHALLOW)
    before = model.state_dict()
    with pytest.raises(UsageError, match=r"matches 'lm_head'.*shared\.weight"):
        train_only(model, ["shared", "lm_head"])
    with pytest.raises(UsageError, match="not a regular expression"):
        train_only(model, "*.bias")
    with caplog.at_level("INFO", "seqport"):
        train_only(model, ["shared|lm_head", r"^decoder\..*final"])
    assert f"{47 * 16 + 16} of {sum(x.size for x in before.values()):,} parameters" in caplog.text

    train(model, tmp_path)
    changed = {name for name, array in model.state_dict().items() if not np.array_equal(array, before[name])}
    assert changed == {"shared.weight", "decoder.final_layer_norm.weight"}
    assert len(load_file(tmp_path / "checkpoint-2" / "optimizer.safetensors")) == 2 * len(changed)


def test_patterns_work_on_a_model_that_has_only_the_protocol(tiny_model, tmp_path):
    inner = tiny_model(**SHALLOW)
    members = ("backend", "config", "trainable_parameters", "loss", "generate", "save_pretrained")
    model, before = SimpleNamespace(**{name: getattr(inner, name) for name in members}), inner.state_dict()
    train_only(model, "SelfAttention.q")
    train(model, tmp_path, max_steps=2)
    changed = {name for name, array in inner.state_dict().items() if not np.array_equal(array, before[name])}
    assert changed == {f"{side}.block.0.layer.0.SelfAttention.q.weight" for side in ("encoder", "decoder")}


def test_an_adapted_model_has_every_public_member_and_hides_the_rest_of_its_base(tiny_model):
    model = add_adapter(tiny_model())
    promised = [*surface.MODEL.split(), "config", "generation_config", "backend", "name_or_path", "max_positions"]
    assert [name for name in promised if not hasattr(model, name)] == []
    with pytest.raises(AttributeError, match=r"`\.base`"):
        _ = model.decoder


def test_an_adapter_keeps_the_positions_that_its_run_added(tiny_model, backend, tmp_path):
    base = tiny_model("pegasus")
    base.resize_position_embeddings(64)
    add_adapter(base).save_pretrained(tmp_path)
    assert AutoModelForSeq2SeqLM.from_pretrained(tmp_path, backend=backend).max_positions == 64
