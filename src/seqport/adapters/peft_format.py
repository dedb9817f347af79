"""An adapter's folder, as peft reads and writes it."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from seqport import hub
from seqport.adapters import kinds
from seqport.adapters.kinds import KINDS, AdapterConfig, Arrays
from seqport.errors import UsageError
from seqport.files import read_json
from seqport.weights import read_safetensors, write_safetensors
from seqport.weights.pickles import read_torch_bin

CONFIG = hub.ADAPTER_CONFIG
WEIGHTS = "adapter_model.safetensors"
# What peft has no place for. It cannot go in a config.json, or transformers would look for a whole model beside it.
EXTRAS = hub.ADAPTER_EXTRAS

_PREFIX = "base_model.model."
_KEPT = ("use_rslora", "use_dora", "rank_pattern", "alpha_pattern", "decompose_both", "decompose_factor")
_HARMLESS = (
    *("peft_type", "peft_version", "task_type", "auto_mapping", "inference_mode", "runtime_config"),
    *("base_model_name_or_path", "revision", "r", "alpha", "lora_alpha", "lora_dropout"),
    # The weights show which layers these chose.
    *("target_modules", "exclude_modules", "layers_to_transform", "layers_pattern"),
    # These act on no linear layer, or only before training, or only with an option that is refused.
    *("fan_in_fan_out", "use_effective_conv2d", "init_weights", "eva_config", "ensure_weight_tying"),
    *("megatron_core", "qalora_group_size", "rank_dropout_scale"),
)
_PLAIN_STARTS = (True, False, "gaussian", "orthogonal", "eva")  # the others change the base model's weights
_TRAINING_ONLY = ("rank_dropout", "module_dropout")


def to_peft(config: AdapterConfig) -> dict[str, Any]:
    kind = KINDS[config.kind]
    growth = 2 if issubclass(kind, kinds.Pissa) else 1
    alpha = config.alpha * growth
    alpha = int(alpha) if float(alpha).is_integer() else alpha
    values = {"peft_type": kind.peft_type or config.kind.upper(), "r": config.rank * growth}
    values |= {"lora_alpha": alpha, "lora_dropout": config.dropout} if kind.peft_type == "LORA" else {"alpha": alpha}
    return values | {"task_type": "SEQ_2_SEQ_LM", "inference_mode": True, **kind.peft_options, **config.options}


def read_config(folder: Path) -> AdapterConfig:
    values = read_json(folder / CONFIG)
    extras = read_extras(folder)
    kind = _kind(folder, values, extras.get("kind"))
    _refuse_unsupported(folder, values, kind)
    options = {name: values[name] for name in _KEPT if values.get(name) not in (None, False, -1, {})}
    config = AdapterConfig(
        kind,
        rank=values.get("r", 8),
        alpha=values.get("lora_alpha", values.get("alpha", 8)),
        dropout=values.get("lora_dropout", extras.get("dropout")) or 0.0,
        options={name: value for name, value in options.items() if name not in KINDS[kind].peft_options},
    )
    if issubclass(KINDS[kind], kinds.Pissa) and values.get("init_lora_weights") != "pissa":
        return dataclasses.replace(config, rank=config.rank // 2, alpha=config.alpha / 2)
    return config


def read_extras(folder: Path) -> dict[str, Any]:
    return read_json(folder / EXTRAS, missing_ok=True)


def read_weights(folder: Path) -> Arrays:
    """By the layer's name and the part's, such as `encoder.block.0.layer.0.SelfAttention.q.lora_A.weight`."""
    for file, read in ((WEIGHTS, read_safetensors), ("adapter_model.bin", read_torch_bin)):
        if (folder / file).exists():
            return {
                name.removeprefix(_PREFIX).replace(f"{kinds.MAGNITUDE}.weight", kinds.MAGNITUDE): x.astype(np.float32)
                for name, x in read(folder / file).items()
            }
    raise UsageError(f"{folder} has {CONFIG} but no {WEIGHTS}. Copy the whole folder.")


def write_weights(folder: Path, arrays: Mapping[str, np.ndarray]) -> None:
    write_safetensors(folder / WEIGHTS, {_PREFIX + name: array for name, array in arrays.items()})


def _kind(folder: Path, values: Mapping[str, Any], saved_as: str | None) -> str:
    peft_type = values.get("peft_type")
    if saved_as in KINDS and peft_type == (KINDS[saved_as].peft_type or saved_as.upper()):
        return saved_as
    if peft_type == "LORA":
        signs = {"pissa": values.get("init_lora_weights") == "pissa"}
        signs |= {"dora": values.get("use_dora"), "rslora": values.get("use_rslora")}
        return next((name for name, shows in signs.items() if shows), "lora")
    if names := [name for name, kind in KINDS.items() if peft_type and peft_type == kind.peft_type]:
        return names[0]
    raise UsageError(
        f"{folder} holds an adapter of the type {peft_type}, and the kinds here are {', '.join(KINDS)}. "
        "Merge it with peft or, if it is a kind of your own, import the module that registers it."
    )


def _refuse_unsupported(folder: Path, values: Mapping[str, Any], kind: str) -> None:
    """Every option that we do not know must be switched off, because peft gains new ones in each release."""
    known = _HARMLESS if kind == "pissa" else (*_HARMLESS, *_KEPT)
    allowed = {"init_lora_weights": (*_PLAIN_STARTS, "pissa"), "bias": ("none", None)}
    refused = {
        name: value
        for name, value in values.items()
        if name not in known and (value not in allowed[name] if name in allowed else value)
    }
    if refused:
        named = ", ".join(f"{name}={value!r}" for name, value in refused.items())
        cure = "Merge it with peft's merge_and_unload, and use that model."
        if set(refused) <= set(_TRAINING_ONLY):
            cure = "Set that to 0 in the file: it acts only in training, so no output will change."
        raise UsageError(f"{folder / CONFIG} sets {named}, which is not supported. {cure}")
