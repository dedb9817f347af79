import dataclasses

import pytest

from seqport import Seq2SeqTrainingArguments, UsageError

DIFFERENT_ON_PURPOSE = {"predict_with_generate", "enable_jit_checkpoint", "optim", "report_to", "include_for_metrics"}


def test_defaults_are_those_of_transformers():
    import transformers

    theirs = {field.name: field.default for field in dataclasses.fields(transformers.Seq2SeqTrainingArguments)}
    ours = {field.name: field.default for field in dataclasses.fields(Seq2SeqTrainingArguments)}
    shared = (ours.keys() & theirs.keys()) - DIFFERENT_ON_PURPOSE
    assert len(shared) > 50
    assert {name: ours[name] or None for name in shared} == {name: theirs[name] or None for name in shared}


@pytest.mark.parametrize(
    ("older", "current"),
    [
        ({"evaluation_strategy": "epoch"}, {"eval_strategy": "epoch"}),
        ({"warmup_ratio": 0.1}, {"warmup_steps": 0.1}),
        ({"group_by_length": True}, {"train_sampling_strategy": "group_by_length"}),
        ({"adafactor": True}, {"optim": "adafactor"}),
        ({"no_cuda": True}, {"use_cpu": True}),
        ({"per_gpu_train_batch_size": 3}, {"per_device_train_batch_size": 3}),
        ({"include_inputs_for_metrics": True}, {"include_for_metrics": ["inputs"]}),
    ],
)
def test_both_spellings_mean_the_same(older, current):
    args = Seq2SeqTrainingArguments(**older)
    assert args.to_dict() == Seq2SeqTrainingArguments(**current).to_dict() != Seq2SeqTrainingArguments().to_dict()
    assert dataclasses.replace(args) == args


@pytest.mark.parametrize(
    ("settings", "steps"), [({"warmup_steps": 7}, 7), ({"warmup_steps": 0.11}, 6), ({"warmup_ratio": 1.0}, 50)]
)
def test_warm_up_is_a_count_or_a_share_rounded_up(settings, steps):
    assert Seq2SeqTrainingArguments(**settings).get_warmup_steps(50) == steps


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"evaluation_strategy": "epoch", "eval_strategy": "steps"}, "one setting, and they disagree"),
        ({"eval_strategy": "epochs"}, "`eval_strategy='epochs'` is not supported. Choose from: no, steps, epoch"),
        ({"optim": "sgd"}, "`optim='sgd'` is not supported"),
        ({"report_to": ["comet_ml"]}, "`report_to='comet_ml'` is not supported"),
        ({"lr_scheduler_kwargs": '{"power": 2}'}, "linear schedule has no option power"),
        ({"lr_scheduler_kwargs": "power=2"}, "must be a JSON object"),
        ({"per_device_train_batch_size": 0}, "`per_device_train_batch_size` must be a whole number"),
        ({"learning_rate": float("nan")}, "`learning_rate` must be 0 or more"),
        ({"save_steps": 0}, "`save_steps` must be"),
        ({"bf16": True, "fp16": True}, "exclude each other"),
        ({"load_best_model_at_end": True}, "needs evaluations"),
    ],
)
def test_mistakes_are_named(settings, message):
    with pytest.raises(UsageError, match=message):
        Seq2SeqTrainingArguments(**settings)
