"""What a trainer has to say in its model card."""

from collections.abc import Mapping
from typing import Any

from seqport.inference import inputs
from seqport.inference.loading import RUN_SETTINGS
from seqport.models.config import task_settings
from seqport.models.protocol import OptionalMembers, is_decoder_only
from seqport.runs import RunFolder
from seqport.runs.card import ModelCard
from seqport.runs.contents import WARNINGS
from seqport.tokenization import ChatTokenizer
from seqport.training import datasets

_ARGUMENTS = ["optim", "learning_rate", "lr_scheduler_type", "warmup_steps", "weight_decay", "max_grad_norm"]
_ARGUMENTS += ["per_device_train_batch_size", "gradient_accumulation_steps", "label_smoothing_factor", "seed"]


def card_of(trainer: Any, folder: RunFolder, results: Mapping[str, Any], address: str) -> ModelCard:
    """A script has left its settings and its warnings in the folder. A trainer alone has only its own."""
    args, backend, generation = trainer.args, trainer.backend, trainer.generation_config
    task = task_settings(inputs.config_of(trainer.model))
    run = folder.read_json(RUN_SETTINGS)
    splits = {"training rows": trainer.train_dataset, "validation rows": trainer.eval_dataset}
    single = {name: rows for name, rows in splits.items() if not isinstance(rows, Mapping)}
    facts: dict[str, Any] = {name: len(rows) for name, rows in single.items() if datasets.is_indexed(rows)}
    facts |= {name: repr(task[name]) for name in ("prefix", "source_template", *inputs.OF_CHAT_MODELS) if name in task}
    facts |= {"max_source_length": task.get("max_source_length"), "max_target_length": run.get("max_target_length")}
    facts |= {name: task.get(name) for name in ("long_documents", "window_length")}
    facts |= {"num_beams": generation.num_beams, "max_length": generation.longest}
    facts |= {"backend": backend.name, "device": backend.device, "ranks": backend.ranks.size}
    facts |= {"dtype": args.compute_dtype, "steps": trainer.state.global_step, "epochs": trainer.state.epoch}
    facts |= {"objective": trainer._objective.identity}
    facts |= {name: getattr(args, name) for name in _ARGUMENTS}
    warned = folder.read_json(WARNINGS)
    shareable = warned.get("shareable", []) if warned else sorted(trainer.warnings)
    return ModelCard(
        name=args.run_name or folder.path.resolve().name,
        base_model=OptionalMembers.of(trainer.model).name_or_path,
        address=address,
        library=_other_library(trainer.model, trainer.processing_class),
        task=task,
        settings={name: value for name, value in facts.items() if value is not None},
        results=results,
        warnings=shareable,
        other_warnings=len(warned.get("warnings", shareable)) - len(shareable),
        is_chat=is_decoder_only(trainer.model),
    )


def _other_library(model: Any, tokenizer: Any) -> str | None:
    if isinstance(tokenizer, ChatTokenizer):  # the card shows a prompt of text in a chat template, and no other
        tokenizer = tokenizer.plain if tokenizer.chat_template and not tokenizer.sees_images else None
    if not type(tokenizer).__module__.startswith("transformers") or getattr(model, "library", "") == "paddlenlp":
        return None
    return "peft" if hasattr(model, "adapter_config") else "transformers"
