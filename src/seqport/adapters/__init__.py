"""Training a part of a model: LoRA and its relatives, or the parameters that match some patterns."""

from dataclasses import dataclass
from typing import Any

from seqport.adapters.kinds import Adapter, AdapterConfig, register_adapter
from seqport.adapters.model import DEFAULT_RANK, AdaptedModel, add_adapter, compiled, target_layers, train_only
from seqport.errors import UsageError
from seqport.flags import first_set, flag

__all__ = ["AdaptedModel", "Adapter", "add_adapter", "register_adapter", "train_only"]

NO_ADAPTER = "none"


@dataclass
class TuningArguments:
    adapter: str | None = flag(
        None,
        "Train a small adapter and not the whole model: lora, rslora, dora, pissa, lokr or loha. If the model is "
        "already an adapter, none merges that and trains all the weights.",
    )
    adapter_rank: int | None = flag(None, f"The adapter's rank. Default: {DEFAULT_RANK}.")
    adapter_alpha: float | None = flag(None, "The adapter's output is scaled by alpha / rank. Default: the rank.")
    adapter_dropout: float | None = flag(None, "The dropout rate on the adapter's input. Default: 0.")
    adapter_targets: list[str] | None = flag(
        None, "The layers to adapt, by how their names end, or all-linear. Default: the attention's queries and values."
    )
    trainable_parameters: list[str] | None = flag(
        None, "Train only the parameters whose names match one of these regular expressions."
    )
    train_only: list[str] | None = flag(None, "The same as --trainable_parameters.")

    def __post_init__(self) -> None:
        self.trainable_parameters = first_set(self.trainable_parameters, self.train_only)
        settings = self.adapter_settings
        if self.adapter not in (None, NO_ADAPTER):  # an adapter's settings check themselves
            rank = settings.get("rank", DEFAULT_RANK)
            config = AdapterConfig(str(self.adapter), rank, settings.get("alpha", rank), settings.get("dropout", 0.0))
            config.check_rank()
        elif settings and self.adapter is None:
            raise UsageError(f"--adapter_{next(iter(settings))} needs a kind of adapter. Add --adapter lora.")
        if self.trainable_parameters is not None:
            compiled(self.trainable_parameters)

    @property
    def adapter_settings(self) -> dict[str, Any]:
        """Those that were given, as `add_adapter` takes them."""
        settings = {name: getattr(self, f"adapter_{name}") for name in ("rank", "alpha", "dropout", "targets")}
        return {name: value for name, value in settings.items() if value is not None}


def prepare(model: Any, args: TuningArguments, seed: int, revision: str) -> Any:
    """The model as the flags ask to train it: whole, with an adapter, or with some of its parameters frozen."""
    if isinstance(model, AdaptedModel):
        model = model.merge_and_unload() if args.adapter == NO_ADAPTER else _continued(model, args)
    elif args.adapter not in (None, NO_ADAPTER):
        model = add_adapter(model, str(args.adapter), seed=seed, **args.adapter_settings)
        model.base_revision = None if revision == "main" else revision
    if args.trainable_parameters:
        train_only(model, args.trainable_parameters)
    return model


def _continued(model: AdaptedModel, args: TuningArguments) -> AdaptedModel:
    """An adapter keeps its form when it is trained further, so the flags may only repeat its settings."""
    config, settings = model.adapter_config, args.adapter_settings
    differs = {f"_{name}": getattr(config, name) != x for name, x in settings.items() if name != "targets"}
    differs[""] = args.adapter not in (None, config.kind)
    if args.adapter_targets:
        differs["_targets"] = set(target_layers(model.base, args.adapter_targets)) != model.adapters.keys()
    if flags := [f"--adapter{suffix}" for suffix, is_other in differs.items() if is_other]:
        raise UsageError(
            f"The model is already a {config.kind} adapter of rank {config.rank}, with another {', '.join(flags)}. "
            "Leave that out to train it further, or run `seqport merge` on it to start a new adapter."
        )
    model.log_share()
    return model
