"""From the flags to what a run trains: the whole model, an adapter, or the parameters that match."""

from typing import Any

from seqport.adapters import AdaptedModel, add_adapter, train_only
from seqport.adapters.model import target_layers
from seqport.errors import UsageError
from seqport.summarization.arguments import NO_ADAPTER, TuningArguments


def prepare(model: Any, args: TuningArguments, seed: int, revision: str) -> Any:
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
