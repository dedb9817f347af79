"""Every argument of transformers' works or is refused with a cure. None is a TypeError."""

import contextlib
import dataclasses
import inspect
import re

import pytest

from seqport import AutoModelForSeq2SeqLM, Seq2SeqTrainer, Seq2SeqTrainingArguments, UsageError, upstream
from tests.training.runs import ROWS


@pytest.fixture(scope="module")
def transformers():
    import transformers

    return transformers


@pytest.fixture
def load(tiny_folder):
    return lambda **options: AutoModelForSeq2SeqLM.from_pretrained(tiny_folder("t5"), backend="torch", **options)


def defaults_of(function):
    parameters = inspect.signature(function).parameters.values()
    return {parameter.name: parameter.default for parameter in parameters if parameter.default is not parameter.empty}


def test_every_training_argument_is_taken_at_its_default(transformers, tmp_path):
    theirs = transformers.Seq2SeqTrainingArguments(tmp_path, use_cpu=True)
    for field in filter(lambda field: field.init, dataclasses.fields(theirs)):
        default = field.default_factory() if field.default is dataclasses.MISSING else field.default
        assert hasattr(Seq2SeqTrainingArguments(**{field.name: default}), field.name)


def test_any_other_value_is_taken_or_refused_by_name(transformers):
    refused = set()
    for field in filter(lambda field: field.init, dataclasses.fields(transformers.Seq2SeqTrainingArguments)):
        is_number = type(field.default) in (int, float)
        value = not field.default if "bool" in str(field.type) else 3 if is_number or "int" in str(field.type) else "x"
        try:
            Seq2SeqTrainingArguments(**{field.name: value})
        except UsageError as error:
            assert "not an argument" not in str(error)
            refused.add(field.name)
    assert {"deepspeed", "fsdp", "use_liger_kernel", "neftune_noise_alpha", "hub_strategy"} <= refused
    assert not refused & {"dataloader_pin_memory", "remove_unused_columns", "ddp_find_unused_parameters"}


def test_a_subclass_keeps_its_own_arguments_and_a_misspelling_is_named():
    @dataclasses.dataclass
    class Mine(Seq2SeqTrainingArguments):
        debug: str = ""

    assert Mine(debug="mine", dataloader_pin_memory=False).debug == "mine"
    with pytest.raises(UsageError, match="Did you mean `learning_rate`"):
        Mine(learning_rat=1e-3)


def test_the_trainer_and_its_methods_take_upstreams_arguments(transformers, load, tmp_path):
    args = Seq2SeqTrainingArguments(tmp_path, max_steps=1, generation_max_length=3)
    given = defaults_of(transformers.Trainer) | {"model": load(), "args": args, "train_dataset": ROWS}
    trainer = Seq2SeqTrainer(**given | {"eval_dataset": ROWS[:1]})
    calls = {"train": [], "evaluate": [], "predict": [ROWS[:1]], "save_model": [], "log": [{}], "create_model_card": []}
    for name, values in calls.items():
        getattr(trainer, name)(*values, **defaults_of(getattr(transformers.Seq2SeqTrainer, name)))
    assert trainer.state.global_step == 1
    for name in ("optimizers", "optimizer_cls_and_kwargs", "preprocess_logits_for_metrics"):
        with pytest.raises(UsageError, match=f"`{name}` is not supported. \\S"):
            Seq2SeqTrainer(**given | {name: (print, print)})
    with pytest.raises(UsageError, match="`hub_token`"):  # it must not end up in the model card
        trainer.push_to_hub(token="secret")


def test_from_pretrained_takes_what_upstreams_does(transformers, load):
    theirs = transformers.PreTrainedModel.from_pretrained
    popped = re.findall(r'kwargs\.pop\("([a-z]\w+)"', inspect.getsource(theirs))
    assert len(popped) > 15
    assert load(**dict.fromkeys(popped) | defaults_of(theirs)).config.d_model == 16
    for name in {*popped, *defaults_of(theirs)} & set(upstream.FROM_PRETRAINED.names):
        with contextlib.suppress(UsageError):
            load(**{name: "something"})


def test_the_arguments_of_from_pretrained_that_can_work_do(transformers, load, tiny_folder):
    import torch

    config = transformers.AutoConfig.from_pretrained(tiny_folder("t5"), dropout_rate=0.25)
    beams = transformers.GenerationConfig(num_beams=3)
    model = load(config=config, generation_config=beams, device_map="cpu", torch_dtype=torch.float32, use_cache=False)
    assert (model.config.dropout_rate, model.generation_config.num_beams) == (0.25, 3)
    folder = tiny_folder("t5")
    assert AutoModelForSeq2SeqLM.from_pretrained(folder.parent, subfolder=folder.name, backend="torch").config
    with pytest.raises(UsageError, match="train with `bf16`"):
        load(dtype=torch.bfloat16)
    with pytest.raises(UsageError, match="runs whole"):
        load(device_map={"encoder": 0, "decoder": 1})


def test_save_pretrained_takes_what_upstreams_does(transformers, load, tmp_path):
    load().save_pretrained(tmp_path, **defaults_of(transformers.PreTrainedModel.save_pretrained))
    assert (tmp_path / "model.safetensors").exists()
