"""Calling the methods that a subclass of the trainer overrides, in the form that transformers gives them."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from seqport.backends import IGNORED_LABEL, Backend, Tensor, on_host
from seqport.data.datasets import Batch, Dataset
from seqport.errors import UsageError
from seqport.inference import Writer
from seqport.inference.predicting import BatchResult
from seqport.models.builtin import BuiltinModel
from seqport.models.dropout import Dropout
from seqport.models.protocol import Seq2SeqModel, as_model
from seqport.training.objective import DenseLoss, Objective

_MODEL_INPUTS = {"input_ids", "attention_mask", "global_attention_mask"}
_MODEL_INPUTS |= {"labels", "decoder_input_ids", "decoder_attention_mask"}


@dataclass
class Likelihood(Objective):
    """The usual loss, or whichever a hook puts in its place."""

    compute: Callable[[Seq2SeqModel, Batch, Dropout | None], tuple[Tensor, int]]
    makes_one_pass: bool = False

    def loss(self, model: Seq2SeqModel, batch: Batch, dropout: Dropout | None) -> tuple[Tensor, int]:
        return self.compute(model, batch, dropout)


class Hooks:
    """They take and give tensors and means. The loop and the evaluator want arrays and sums."""

    def __init__(self, trainer: Any, base: type) -> None:
        """`base` is the class whose methods the trainer may have overridden."""
        self._trainer = trainer
        self._base = base
        _refuse_idle_overrides(type(trainer), base)
        if "dropout" in inspect.signature(trainer.compute_loss).parameters:
            raise UsageError(
                "`compute_loss` takes `return_outputs` and gives a mean, as in transformers. "
                "A loss that takes `dropout` and gives a sum is an Objective: pass it as `objective`."
            )

    @property
    def has_loss(self) -> bool:
        return self._trainer.compute_loss_func is not None or self.is_overridden("compute_loss")

    def is_overridden(self, name: str) -> bool:
        return getattr(getattr(self._trainer, name), "__func__", None) is not getattr(self._base, name)

    def objective(self, named: Objective | None, given: Objective | None) -> Objective:
        if named and given:
            raise UsageError(
                f"The trainer was given an objective, and `objective={self._trainer.args.objective!r}` too. Keep one."
            )
        if (named or given) and self.has_loss:
            raise UsageError("An objective and `compute_loss` both give the loss. Keep one.")
        return named or given or Likelihood(self.loss, makes_one_pass=not self.has_loss)

    def dense_loss(self, objective: Objective) -> DenseLoss | None:
        """Only where the loss is a built-in model's own, and nobody has put another in its place."""
        loss, smoothing = self._trainer.model.loss, self._trainer.args.label_smoothing_factor
        is_built_in = getattr(loss, "__func__", None) is BuiltinModel.loss
        if self.has_loss or not (is_built_in and isinstance(objective, Likelihood)):
            return None
        model: BuiltinModel = loss.__self__
        return DenseLoss(
            model.dense_batch,
            lambda batch, dropout: model.backend.cross_entropy(
                model.dense_logits(batch, dropout), batch["labels"], smoothing
            ),
        )

    def loss(self, model: Seq2SeqModel, batch: Batch, dropout: Dropout | None) -> tuple[Tensor, int]:
        args, backend, hook = self._trainer.args, model.backend, self._trainer.compute_loss
        # When it generates, transformers too reports the model's own loss.
        if not self.has_loss or (dropout is None and args.predict_with_generate):
            return model.loss(batch, label_smoothing=args.label_smoothing_factor, dropout=dropout)
        # The mean becomes a sum over this batch's tokens, so that accumulation still equals the large batch.
        count = int((batch["labels"] != IGNORED_LABEL).sum())
        options = {"num_items_in_batch": backend.asarray(np.array(max(count, 1), np.float32))}
        with self._as_in_transformers(batch, dropout) as (module, inputs):
            mean = hook(module, inputs, **options if _takes(hook, module, inputs, **options) else {})
        if np.prod(getattr(mean, "shape", 0)) != 1:
            raise UsageError(f"The loss must be a tensor of one number, not {mean!r:.80}. Return its mean.")
        return backend.reshape(backend.astype(mean, "float32"), ()) * float(count), count

    def predicted(self, writer: Writer, batch: Batch) -> BatchResult:
        trainer = self._trainer
        lent = writer.task.lent_to(trainer.model)  # The hook may call the model's own `generate`.
        with trainer.backend.no_grad(), lent, self._as_in_transformers(batch, None) as (module, inputs):
            found = trainer.prediction_step(module, inputs, not trainer.args.predict_with_generate, ignore_keys=None)
        mean, ids, labels = (None if x is None else on_host(x) for x in found)
        if ids is not None and (ids.ndim != 2 or ids.dtype.kind not in "iu"):
            raise UsageError("`prediction_step` must return generated ids, never logits. Call model.generate in it.")
        tokens = 0 if mean is None else int(np.sum(batch.get("labels", 0) != IGNORED_LABEL))
        total = 0.0 if mean is None else mean.mean() * tokens
        return BatchResult({"predictions": ids, "labels": labels}, total, tokens)

    def sampler_for(self, dataset: Dataset) -> Any:
        hook = self._trainer._get_train_sampler
        return hook(*[dataset] if _takes(hook, dataset) else [])  # Overrides for older transformers take no data set.

    def as_tensors(self, inputs: Batch) -> dict[str, Any]:
        """They are copies, since hooks write into their labels."""
        tensor = as_model(self._trainer.model).tensor or self._trainer.backend.asarray
        return {name: tensor(x.copy()) if isinstance(x, np.ndarray) else x for name, x in inputs.items()}

    @contextmanager
    def _as_in_transformers(self, batch: Batch, dropout: Dropout | None) -> Iterator[tuple[Any, dict[str, Any]]]:
        """The model and the inputs that a hook expects."""
        if (as_module := as_model(self._trainer.model).as_module) is None:
            raise UsageError("A hook in transformers' form needs a model that has as_module. See docs/api.md.")
        keeps_all = not self._trainer.args.remove_unused_columns
        inputs = self.as_tensors({name: x for name, x in batch.items() if keeps_all or name in _MODEL_INPUTS})
        with as_module(dropout) as module:
            yield module, inputs


def _refuse_idle_overrides(kind: type, base: type) -> None:
    problems = [
        f"{kind.__name__} overrides {', '.join(idle)}, which this trainer never calls. {advice}"
        for advice, names in _NEVER_CALLED.items()
        if (idle := [name for name in names.split() if getattr(kind, name, None) is not getattr(base, name, None)])
    ]
    if problems:
        raise UsageError(f"{' '.join(problems)} Then remove the override, or rename it if your own code calls it.")


def _takes(function: Callable[..., Any], *arguments: Any, **options: Any) -> bool:
    try:
        inspect.signature(function).bind(*arguments, **options)
    except TypeError:
        return False
    return True


def mean_loss(backend: Backend, outputs: Any, labels: Tensor, smoothing: float) -> Tensor:
    targets = on_host(labels).ravel()
    logits = backend.reshape(outputs.logits if hasattr(outputs, "logits") else outputs[1], (len(targets), -1))
    return backend.cross_entropy(logits, targets, smoothing) / float(max(1, (targets != IGNORED_LABEL).sum()))


# The methods of transformers' trainer that this one never calls, under what to use instead.
_NEVER_CALLED = {
    "Override `compute_loss`, or use a callback's on_step_begin and on_step_end.": """
        training_step _inner_training_loop _init_training_state _prepare_for_training _run_epoch _finalize_training
        compute_loss_context_manager autocast_smart_context_manager get_batch_samples _get_num_items_in_batch
        _prepare_input _prepare_inputs _activate_neftune _deactivate_neftune _is_attention_mask_causal
    """,
    "Set `optim`, `lr_scheduler_type`, `weight_decay` and `max_grad_norm`, and freeze with `train_only`.": """
        create_optimizer create_scheduler create_optimizer_and_scheduler get_optimizer_cls_and_kwargs
        get_decay_parameter_names _get_learning_rate get_learning_rates get_optimizer_group _clip_grad_norm
        _get_grad_norm get_num_trainable_parameters set_initial_training_values get_total_train_batch_size
        _update_auto_batch_size
    """,
    "Override `get_train_dataloader`, `get_eval_dataloader` or `get_test_dataloader`, or pass a `data_collator`.": """
        _get_dataloader get_resumed_dataloader _get_eval_sampler num_examples num_tokens _remove_unused_columns
        _set_signature_columns_if_needed _get_collator_with_removed_columns
    """,
    "Override `prediction_step` or `evaluate`, or pass `compute_metrics`.": """
        evaluation_loop prediction_loop _evaluate _nested_gather _gather_and_numpify _pad_tensors_to_max_len
        load_generation_config torch_jit_model_eval _determine_best_metric
    """,
    "Use a callback's on_save, and its state_dict for what a checkpoint should keep.": """
        _save _save_tpu _save_checkpoint _save_rng_state _save_optimizer_and_scheduler _save_scaler _get_output_dir
        _load_from_checkpoint _load_best_model _load_rng_state _load_optimizer_and_scheduler _load_scaler
        _load_callback_state _issue_warnings_after_load _sorted_checkpoints _rotate_checkpoints
        compare_trainer_and_checkpoint_args
    """,
    "Override `log`, or use a callback's on_log and on_train_end.": """
        _maybe_log_save_evaluate store_flos floating_point_ops _track_num_input_tokens metrics_format end
    """,
    "Override `push_to_hub`, or use a callback's on_push_begin.": """
        init_hf_repo _push_from_checkpoint _finish_current_push _add_sm_patterns_to_gitignore
    """,
    "Make a trainer for each trial, or pass `model_init`.": """
        hyperparameter_search call_model_init _hp_search_setup _report_to_hp_search _tune_save_checkpoint
    """,
    "The backend places the model and joins the ranks. Do any other setup in __init__.": """
        _validate_args _build_accelerator_args create_accelerator_and_postprocess _wrap_model _move_model_to_device
        _prepare_context_parallel_inputs get_sp_size get_cp_size get_tp_size _defer_fsdp_gradient_reduction
        _sync_replicated_trainable_parameters _mixed_mesh_grad_norm _has_mixed_mesh_grads _align_special_tokens
        propagate_args_to_deepspeed _fsdp_qlora_plugin_updates
    """,
}
