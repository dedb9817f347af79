"""examples/distillation/run.py against torch's own divergence over transformers' models."""

import numpy as np
import pytest

from seqport import UsageError
from seqport.models.dropout import Dropout
from tests import reference
from tests.adapters.runs import example, read, run, with_tokenizer, write_rows
from tests.rows import collate, random_rows

distillation = example("distillation")


def torch_student(folder, kept):
    import torch

    student = reference.load(folder, use_cache=False)
    if student.config.model_type == "t5":
        first, *_ = blocks = student.decoder.block
        attention = blocks[kept[0]].layer[0].SelfAttention
        attention.relative_attention_bias = first.layer[0].SelfAttention.relative_attention_bias
        attention.has_relative_attention_bias = True
        student.decoder.block = torch.nn.ModuleList(blocks[index] for index in kept)
    else:
        student.model.decoder.layers = torch.nn.ModuleList(student.model.decoder.layers[index] for index in kept)
    return student


@pytest.mark.parametrize(("variant", "kept"), [("t5", [1]), ("bart", [0, 2]), ("pegasus", [1, 2])])
def test_the_loss_and_its_gradient_match_torch(tiny_folder, tiny_model, backend, tmp_path, variant, kept):
    from torch.nn import functional

    teacher = tiny_model(variant)
    student = distillation.make_student(teacher, kept)
    settings = distillation.DistillationArguments(teacher_weight=0.7, distillation_temperature=3.0)
    objective = distillation.Distillation(teacher, settings, label_smoothing=0.1)
    batch, parameters = collate(student, random_rows(3)), student.trainable_parameters()
    loss, gradients = backend.value_and_grad(
        lambda: objective.loss(student, batch, Dropout(0, 0))[0], list(parameters.values())
    )

    inputs, theirs = reference.tensors(batch), torch_student(tiny_folder(variant), kept)
    counted = inputs["labels"] != -100
    wanted = reference.load(tiny_folder(variant))(**inputs).logits[counted].detach()
    found = theirs(**inputs, use_cache=False).logits[counted]
    soft = functional.kl_div((found / 3).log_softmax(-1), (wanted / 3).softmax(-1), reduction="sum")
    hard = functional.cross_entropy(found, inputs["labels"][counted], reduction="sum", label_smoothing=0.1)
    (expected := 0.7 * 9 * soft + 0.3 * hard).backward()

    assert soft.item() > 1e-3
    assert float(backend.to_numpy(loss)) == pytest.approx(expected.item(), rel=1e-5)
    assert objective.loss(student, batch, Dropout(0, 0))[1] == counted.sum()
    expected_gradients = {name: p.grad.numpy() for name, p in theirs.named_parameters() if p.grad is not None}
    assert expected_gradients.keys() == parameters.keys()
    by_name = dict(zip(parameters, map(backend.to_numpy, gradients), strict=True))
    assert reference.relative_error(by_name, expected_gradients) < 1e-4


@pytest.mark.parametrize("layers", [[0, 3], [1, 0], [1, 1], [-1]])
def test_layers_that_the_teacher_lacks_are_refused(tiny_model, layers):
    with pytest.raises(UsageError, match="rising numbers from 0 to 2"):
        distillation.make_student(tiny_model("bart"), layers)


def test_the_script_saves_a_better_student_that_transformers_opens(tiny_folder, backend, tmp_path):
    teacher, rows = with_tokenizer(tiny_folder("t5"), tmp_path / "teacher"), write_rows(tmp_path / "rows.jsonl")
    flags = {"model_name_or_path": teacher, "train_file": rows, "validation_file": rows, "output_dir": tmp_path / "out"}
    flags |= {"max_steps": 3, "learning_rate": 0.01, "eval_on_start": True, "max_target_length": 8}
    run(backend, main=distillation.main, extra_flags=[distillation.DistillationArguments], **flags)

    history = read(tmp_path / "out" / "trainer_state.json")["log_history"]
    before, after = (row["eval_loss"] for row in history if "eval_loss" in row)
    assert np.isfinite(before) and after < before
    assert len(reference.load(tmp_path / "out").decoder.block) == 1
