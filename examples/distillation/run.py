"""Distil a summarizer into a student with fewer decoder layers, on PyTorch, MindSpore or Paddle.

    python run.py --model_name_or_path tuned-teacher --student_layers 0 2 5 \
        --train_file train.csv --validation_file dev.csv --output_dir student

The model is the teacher. The other flags are those of examples/summarization/run.py.
"""

import math
import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from seqport import (
    AutoModelForSeq2SeqLM,
    DataCollatorForSeq2Seq,
    Objective,
    Rouge,
    Seq2SeqTrainer,
    UsageError,
    train_only,
)
from seqport.summarization import Job, launch

DECODER_LAYER = re.compile(r"(.*decoder\.(?:block|layers)\.)(\d+)(\..*)")


@dataclass
class DistillationArguments:
    student_layers: list[int] | None = field(
        default=None, metadata={"help": "The teacher's decoder layers to keep, from 0. Default: half, evenly spread."}
    )
    teacher_weight: float = field(default=0.5, metadata={"help": "The teacher's share of the loss."})
    distillation_temperature: float = field(default=2.0, metadata={"help": "Softens both distributions."})

    def __post_init__(self) -> None:
        if not 0 <= self.teacher_weight <= 1:
            raise UsageError(f"--teacher_weight must lie between 0 and 1, not {self.teacher_weight}.")
        if not 0 < self.distillation_temperature < math.inf:
            raise UsageError(f"--distillation_temperature must be above 0, not {self.distillation_temperature}.")


def make_student(teacher: Any, layers: list[int] | None) -> Any:
    """A copy of the teacher with only these decoder layers."""
    config = teacher.config.to_dict()
    depth_setting = "num_decoder_layers" if "num_decoder_layers" in config else "decoder_layers"
    depth = config[depth_setting]
    layers = layers or np.linspace(0, depth - 1, math.ceil(depth / 2)).round().astype(int).tolist()
    if layers != sorted(set(layers) & set(range(depth))):
        raise UsageError(f"--student_layers must be rising numbers from 0 to {depth - 1}, not {layers}.")

    weights = {}
    for name, array in teacher.state_dict().items():
        parts = DECODER_LAYER.fullmatch(name)
        if parts is None or "relative_attention_bias" in name:  # T5 keeps that in layer 0, for all its layers
            weights[name] = array
        elif int(parts[2]) in layers:
            weights[f"{parts[1]}{layers.index(int(parts[2]))}{parts[3]}"] = array
    config[depth_setting] = len(layers)
    student = AutoModelForSeq2SeqLM.from_config(config, backend=teacher.backend, state_dict=weights)
    student.generation_config = teacher.generation_config
    student.name_or_path = teacher.name_or_path  # a resumed run is then checked to start from the same weights
    return student


@dataclass
class Distillation(Objective):
    """Evaluation still reports the plain loss, which can be compared with the teacher's."""

    teacher: Any
    settings: DistillationArguments
    label_smoothing: float

    def made_from(self) -> dict[str, Any]:
        """A run resumes only with the same of these."""
        weights = [self.settings.teacher_weight, self.settings.distillation_temperature]
        return {"the teacher": self.teacher.state_dict(), "the teacher's weight or temperature": weights}

    def loss(self, model: Any, batch: Any, dropout: Any) -> tuple[Any, int]:
        backend = model.backend
        weight, temperature = self.settings.teacher_weight, self.settings.distillation_temperature
        with backend.no_grad():
            softened = backend.astype(self.teacher.target_logits(batch)[0], "float32") / temperature
            wanted, log_wanted = backend.softmax(softened), backend.log_softmax(softened)

        logits, labels = model.target_logits(batch, dropout)  # [tokens, vocabulary], [tokens]
        counted = labels != -100
        log_found = backend.log_softmax(backend.astype(logits, "float32") / temperature)
        divergences = backend.sum(wanted * (log_wanted - log_found), axis=1)
        divergence = backend.sum(divergences * backend.asarray(counted[:, None].astype(np.float32)))
        references = backend.cross_entropy(logits, labels, self.label_smoothing)
        # The squared temperature keeps the teacher's gradient at one size, however soft it is.
        return divergence * (weight * temperature**2) + references * (1 - weight), int(counted.sum())


def main(job: Job) -> None:
    args, distillation = job.training_args, job.arguments(DistillationArguments)
    if job.tuning_args.adapter or job.model_args.model_source != "builtin":
        raise UsageError("The student is a new built-in model. Leave --adapter and --model_source out.")
    datasets = job.tokenize(job.read_splits())
    teacher = job.load_pretrained()
    if not hasattr(getattr(teacher, "base", teacher), "encoder"):
        raise UsageError("The student keeps its teacher's encoder, and this one has none. Use T5, BART or Pegasus.")
    student = make_student(teacher, distillation.student_layers)
    if job.tuning_args.trainable_parameters:
        train_only(student, job.tuning_args.trainable_parameters)
    trainer = Seq2SeqTrainer(
        objective=Distillation(teacher, distillation, args.label_smoothing_factor),
        model=student,
        args=args,
        data_collator=DataCollatorForSeq2Seq(job.tokenizer, student, **job.padding),
        train_dataset=datasets.get("train"),
        eval_dataset=datasets.get("eval"),
        processing_class=job.tokenizer,
        metrics=[Rouge(job.script_args.rouge_chinese_tokens)],
        callbacks=[job.prediction_writer],
    )

    if args.do_train:
        result = trainer.train()
        trainer.save_model()
        job.record(trainer, "train", result, datasets["train"])
    for split, wanted in (("eval", args.do_eval), ("predict", args.do_predict)):
        if wanted:
            job.record(trainer, split, trainer.predict(datasets[split], metric_key_prefix=split), datasets[split])
    job.finish(trainer)


if __name__ == "__main__":
    launch(main, DistillationArguments)
