"""The methods that a subclass of the trainer may override, in our form or in that of transformers."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from seqport.backends import IGNORED_LABEL, Backend, Tensor, on_host
from seqport.errors import UsageError
from seqport.models.dropout import Dropout
from seqport.models.protocol import Batch, OptionalMembers
from seqport.objectives import Objective
from seqport.training import datasets
from seqport.training.arguments import Seq2SeqTrainingArguments
from seqport.training.dead_overrides import warn_of_dead_overrides
from seqport.training.evaluation import Evaluator

_MODEL_INPUTS = {"input_ids", "attention_mask", "global_attention_mask"}
_MODEL_INPUTS |= {"labels", "decoder_input_ids", "decoder_attention_mask"}


@dataclass
class Likelihood(Objective):
    """The usual loss, or whichever a hook puts in its place."""

    compute: Callable[[Any, Batch, Dropout | None], tuple[Tensor, int]]
    makes_one_pass: bool = False

    def loss(self, model: Any, batch: Batch, dropout: Dropout | None) -> tuple[Tensor, int]:
        return self.compute(model, batch, dropout)


class Hooks:
    model: Any
    backend: Backend
    args: Seq2SeqTrainingArguments
    train_dataset: Any
    eval_dataset: Any
    compute_loss_func: Callable[..., Tensor] | None
    _evaluator_with: Callable[..., Evaluator]  # while an evaluation runs: its own, with any further settings

    def compute_loss(
        self,
        model: Any,
        inputs: Batch,
        dropout: Dropout | None = None,
        num_items_in_batch: Any = None,
        *,
        return_outputs: bool = False,
    ) -> Any:
        """A batch's loss summed over its target tokens, and their number. `dropout` is None in evaluation.

        Under a hook in transformers' form it has that form too: it gives the mean, and its third argument is
        `return_outputs`.
        """
        if not (self._has_upstream_loss or return_outputs or num_items_in_batch is not None):
            return self._usual_loss(model, inputs, dropout)
        outputs = model(**inputs)
        if self.compute_loss_func is not None:
            loss = self.compute_loss_func(outputs, inputs["labels"], num_items_in_batch=num_items_in_batch)
        else:
            loss = _mean_loss(self.backend, outputs, inputs["labels"], self.args.label_smoothing_factor)
        return (loss, outputs) if return_outputs or dropout else loss

    def prediction_step(
        self, model: Any, inputs: Batch, prediction_loss_only: bool, ignore_keys: Any = None, **gen_kwargs: Any
    ) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
        """A batch's mean loss, generated ids and labels."""
        evaluator = self._evaluator_with(**gen_kwargs)
        batch = datasets.as_arrays(inputs)
        found: dict[str, Any] = dict.fromkeys(("loss", "ids", "labels"))
        if "labels" in batch:
            total, tokens = evaluator.loss_of(batch)
            found["loss"] = np.array(total / max(1, tokens), np.float32)
        if not prediction_loss_only:
            found["ids"] = evaluator.summarizer.generate(
                batch["input_ids"], batch.get("attention_mask"), 1, batch.get("images")
            )
            found["labels"] = batch.get("labels")
        loss, ids, label_ids = self._prepare_inputs(found).values()
        return loss, ids, label_ids

    def get_train_dataloader(self) -> Any:
        """An override may return any data set, or an iterable of batches with `set_epoch` if it shuffles."""
        return self.train_dataset

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        return self.eval_dataset if eval_dataset is None else eval_dataset

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        return test_dataset

    def _get_train_sampler(self, train_dataset: Any = None) -> Any:
        """An override returns the places of an epoch's rows. None leaves their order to the arguments."""
        return None

    def _prepare_inputs(self, inputs: Batch) -> dict[str, Any]:
        """Arrays as tensors. They are copies, since hooks write into their labels."""
        tensor = getattr(self.model, "tensor", self.backend.asarray)  # a library may have a tensor class of its own
        return {name: tensor(x.copy()) if isinstance(x, np.ndarray) else x for name, x in inputs.items()}

    # The same hooks, as the loop and the evaluator call them

    @property
    def _has_upstream_loss(self) -> bool:
        return self.compute_loss_func is not None or _has_upstream_form(self.compute_loss)

    def _check_hooks(self) -> None:
        warn_of_dead_overrides(type(self), Hooks)
        has_our_form = self._is_overridden("compute_loss") and not _has_upstream_form(self.compute_loss)
        if self.compute_loss_func is not None and has_our_form:
            raise UsageError("`compute_loss_func` and this `compute_loss` both give the loss. Keep one.")

    def _chosen_objective(self, given: Objective | None) -> Objective:
        named = self.args.build_objective()
        if named and given:
            raise UsageError(
                f"The trainer was given an objective, and `objective={self.args.objective!r}` too. Keep one."
            )
        has_hook = self.compute_loss_func is not None or self._is_overridden("compute_loss")
        if (named or given) and has_hook:
            raise UsageError("An objective and `compute_loss` both give the loss. Keep one.")
        return named or given or Likelihood(self._loss, makes_one_pass=not has_hook)

    def _is_overridden(self, name: str) -> bool:
        return getattr(getattr(self, name), "__func__", None) is not getattr(Hooks, name)

    def _usual_loss(self, model: Any, batch: Batch, dropout: Dropout | None) -> tuple[Tensor, int]:
        return model.loss(batch, label_smoothing=self.args.label_smoothing_factor, dropout=dropout)

    def _loss(self, model: Any, batch: Batch, dropout: Dropout | None) -> tuple[Tensor, int]:
        if not self._has_upstream_loss:
            if isinstance(summed := self.compute_loss(model, batch, dropout), tuple | list):
                return summed[0], summed[1]
            raise UsageError(
                "`compute_loss` must return the summed loss and the number of target tokens. "
                "To return a mean, as in transformers, give it the argument `return_outputs`."
            )
        if dropout is None and self.args.predict_with_generate:  # transformers reports the model's own loss there
            return self._usual_loss(model, batch, None)
        # The mean becomes a sum over this batch's tokens, so that accumulation still equals the large batch.
        count = int((batch["labels"] != IGNORED_LABEL).sum())
        options = {"num_items_in_batch": self.backend.asarray(np.array(max(count, 1), np.float32))}
        with self._as_upstream(batch, dropout) as (module, inputs):
            is_taken = _takes(self.compute_loss, module, inputs, **options)
            mean = self.compute_loss(module, inputs, **options if is_taken else {})
        if not hasattr(mean, "shape") or np.prod(mean.shape) != 1:
            raise UsageError(f"The loss must be a tensor of one number, not {mean!r:.80}. Return its mean.")
        return self.backend.reshape(self.backend.astype(mean, "float32"), ()) * float(count), count

    def _predicted(self, batch: Batch) -> tuple[float | None, np.ndarray | None, np.ndarray | None]:
        with self.backend.no_grad(), self._as_upstream(batch, None) as (module, inputs):
            found = self.prediction_step(module, inputs, not self.args.predict_with_generate, ignore_keys=None)
        loss, ids, labels = (None if x is None else on_host(x) for x in found)
        if ids is not None and (ids.ndim != 2 or ids.dtype.kind not in "iu"):
            raise UsageError("`prediction_step` must return generated ids, never logits. Call model.generate in it.")
        return None if loss is None else float(loss.mean()), ids, labels

    def _sampler_for(self, dataset: Any) -> Any:
        given = [dataset] if _takes(self._get_train_sampler, dataset) else []  # older overrides take none
        return None if dataset is None else self._get_train_sampler(*given)

    @contextmanager
    def _as_upstream(self, batch: Batch, dropout: Dropout | None) -> Iterator[tuple[Any, dict[str, Any]]]:
        """The model and the inputs that a hook in transformers' form expects."""
        if (as_module := OptionalMembers.of(self.model).as_module) is None:
            raise UsageError("A hook in transformers' form needs a model that has as_module. See docs/api.md.")
        keeps_all = not self.args.remove_unused_columns
        inputs = self._prepare_inputs({name: x for name, x in batch.items() if keeps_all or name in _MODEL_INPUTS})
        with as_module(dropout) as module:
            yield module, inputs


def _has_upstream_form(compute_loss: Callable[..., Any]) -> bool:
    """Ours takes `dropout` as its third argument."""
    signature = inspect.signature(compute_loss)
    if "dropout" in signature.parameters:
        return False
    if {"return_outputs", "num_items_in_batch"} & signature.parameters.keys():
        return True
    return not _takes(compute_loss, None, None, None)


def _takes(function: Callable[..., Any], *arguments: Any, **options: Any) -> bool:
    try:
        inspect.signature(function).bind(*arguments, **options)
    except TypeError:
        return False
    return True


def _mean_loss(backend: Backend, outputs: Any, labels: Tensor, smoothing: float) -> Tensor:
    targets = on_host(labels).ravel()
    logits = backend.reshape(outputs.logits if hasattr(outputs, "logits") else outputs[1], (len(targets), -1))
    return backend.cross_entropy(logits, targets, smoothing) / float(max(1, (targets != IGNORED_LABEL).sum()))
