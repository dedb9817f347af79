"""The one way to open a model: built in, under an adapter, or of another library."""

import copy
import functools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from seqport import ctranslate, hub, identity, native, upstream
from seqport.adapters import peft_format
from seqport.adapters.folders import SavedAdapter, find_adapter, local_base
from seqport.adapters.model import TUNED_SETTINGS
from seqport.backends import Backend, device_named, get_backend
from seqport.chat import ChatTokenizer
from seqport.errors import UsageError
from seqport.files import read_json
from seqport.generation.config import SETTINGS, GenerationConfig, settings_of
from seqport.inference import special_tokens
from seqport.inference.task import Task, with_run_settings
from seqport.long_documents import Windows
from seqport.models import families
from seqport.models.builtin import BuiltinModel
from seqport.models.config import ModelConfig, read_config, task_settings
from seqport.models.encoder_decoder import EncoderDecoder
from seqport.runs import checkpoints
from seqport.runs.contents import RUN_SETTINGS
from seqport.tokenization import AutoTokenizer, Tokenizer
from seqport.weights import read_weights


@dataclass(frozen=True)
class SavedModel:
    """A hub model or a folder. Only `load` fetches weights."""

    name_or_path: str
    hub_options: Mapping[str, Any] = field(default_factory=dict)  # those of `hub.model_folder`
    source: str = "builtin"  # This names the library whose implementation is used.
    config_name: Any = None  # another config.json, a model that has it, or a configuration object
    trust_remote_code: bool = False

    @functools.cached_property
    def folder(self) -> Path:
        return hub.model_folder(self.name_or_path, weights=False, **self.hub_options)

    @functools.cached_property
    def adapter(self) -> SavedAdapter | None:
        return find_adapter(self.folder, **self.hub_options)

    @property
    def run_settings(self) -> dict[str, Any]:
        """Those of the run that wrote this model, if it lies in that run's folder."""
        return run_settings_beside(Path(self.name_or_path).expanduser())

    @functools.cached_property
    def config(self) -> dict[str, Any]:
        """The values of config.json, with the family's defaults, what an adapter's run changed, and the saved task."""
        tuned = self.adapter.tuned_config if self.adapter else {}
        values = self._base_config | {name: value for name, value in tuned.items() if name in TUNED_SETTINGS}
        if self.adapter is None and isinstance(self.config_name, str) and (self.folder / "config.json").exists():
            own = read_config(self.folder)  # Another config.json does not change how the model was tuned to read.
            values |= {"task_specific_params": own["task_specific_params"]} if Task.resolve(own, True).is_tuned else {}
        return values | with_run_settings(values, self.run_settings, (self.folder / checkpoints.MANIFEST).exists())

    def from_source(self, source: str | None, backend: str | Backend = "auto") -> "SavedModel":
        """By default from the library that it was tuned with, unless that is for another framework than `backend`."""
        if source not in (None, "builtin", *native.SOURCES):
            raise UsageError(f"Unknown `model_source={source!r}`. Choose one of: builtin, {', '.join(native.SOURCES)}.")
        saved = Task.resolve(self.config, can_grow=True).model_source
        fits = getattr(backend, "name", backend) in ("auto", native.SOURCES.get(saved))
        is_built_in = self.config.get("model_type") in families.FAMILIES
        return replace(self, source=source or (saved if fits or not is_built_in else "builtin"))

    @property
    def takes_adapters(self) -> bool:
        return self.source == "builtin" or (self.source == "transformers" and families.is_decoder_only(self.config))

    def folders(self) -> list[Path]:
        """Its own and, for an adapter, its base's, each with its weights."""
        own = hub.model_folder(self.name_or_path, **self.hub_options)
        return [own, hub.model_folder(self.adapter.base, **self.adapter.base_options)] if self.adapter else [own]

    def digest(self) -> str:
        """Of all the files that make this model, wherever they lie."""
        return identity.digest(
            [{x.name: identity.of_file(x) for x in hub.model_files(each)} for each in self.folders()]
        )

    @property
    def is_exported(self) -> bool:
        """Whether it is in CTranslate2's format."""
        return ctranslate.MARK in self._base_config

    def check_supported(self) -> None:
        if self.is_exported:
            raise UsageError(
                f"{self.name_or_path} is a CTranslate2 export, which can only summarize. Give the original model."
            )
        if self.source == "builtin":
            families.family_of(self._base_config)
        elif self.adapter and not self.takes_adapters:
            raise UsageError("Adapters run on the built-in models. Leave `model_source` out, or run `seqport merge`.")

    def load_tokenizer(self, **options: Any) -> Tokenizer:
        has_own = (self.folder / "tokenizer_config.json").exists()
        if self.trust_remote_code and has_own:  # its code is fetched by the model's name
            folder: str | Path = self.name_or_path
            options |= self.hub_options
        else:
            folder = self.adapter.base_folder if not has_own and self.adapter else self.folder
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=self.trust_remote_code, **options)
        if special_tokens.is_multilingual(tokenizer):
            config = read_json(self.folder / "config.json", missing_ok=True)
            special_tokens.take_language(tokenizer, GenerationConfig.of_model(self.folder, config))
        return tokenizer

    def load(self, backend: Backend, **overrides: Any) -> Any:
        """`overrides` replace values of a built-in model's configuration."""
        return self.load_in("float32", backend, overrides)

    def load_in(self, dtype: str, backend: Backend, overrides: dict[str, Any]) -> Any:
        """In half precision a built-in model's matrices are frozen, and only an adapter can train."""
        self.check_supported()
        model = self._load(dtype, backend, overrides)
        if "task_specific_params" in self.config.keys() - overrides.keys():
            model.config.task_specific_params = copy.deepcopy(self.config["task_specific_params"])
        return model

    def _load(self, dtype: str, backend: Backend, overrides: dict[str, Any]) -> Any:
        if self.source != "builtin":
            options = {"config": self.config_name, "trust_remote_code": self.trust_remote_code}
            if self.adapter is None:
                model = native.load(self.source, self.name_or_path, backend, **options, **self.hub_options)
                model.has_another_config = self._has_another_config
                return model
            options["config"] = self._base_config if self._has_another_config else None
            base = native.load(self.source, self.adapter.base, backend, **options, **self.adapter.base_options)
            base.has_another_config = self._has_another_config
            return self.adapter.load(hub.model_folder(self.name_or_path, **self.hub_options), base, {})
        if unknown := [name for name in overrides if name not in {*self._base_config, *SETTINGS}]:
            raise UsageError(f"A {self._base_config['model_type']} model has no setting {', '.join(unknown)}.")
        folder = hub.model_folder(self.name_or_path, **self.hub_options)
        if self.adapter is None:
            return self._build(self.name_or_path, folder, backend, overrides, dtype)
        base_folder = hub.model_folder(self.adapter.base, **self.adapter.base_options)
        base = self._build(self.adapter.base, base_folder, backend, overrides, dtype)
        again = functools.partial(self._build, self.adapter.base, base_folder, backend, overrides)
        return self.adapter.load(folder, base, overrides, map(again, self._other_dtypes(dtype)))

    def load_to_use(
        self, backend: str | Backend, device: str, portable_kernels: bool = False, dtype: Any = None
    ) -> Any:
        """A model that is only to summarize, which an export can be too."""
        if not self.is_exported:
            chosen = get_backend(native.prepare(self.source, backend), device, portable_kernels=portable_kernels)
            return self._load_narrow(chosen, chosen.dtype_named(dtype or "float32"))
        given = {"backend": backend != "auto", "portable_kernels": portable_kernels, "dtype": dtype}
        given["model_source"] = self.source != "builtin"
        if names := [name for name, is_given in given.items() if is_given]:
            raise UsageError(f"{self.name_or_path} is run by CTranslate2, with no framework. Leave `{names[0]}` out.")
        folder = hub.model_folder(self.name_or_path, **self.hub_options)
        return ctranslate.model_class(self.config)(folder, self.config, device)

    def _load_narrow(self, backend: Backend, dtype: str) -> Any:
        """With its large matrices held in this dtype. An adapter is merged in float32."""
        if dtype == "float32":
            return self.load(backend)
        self.check_supported()
        if self.source != "builtin":
            raise UsageError(f"Only a built-in model can be held in {dtype}. Leave `dtype` out.")
        # A chat model may be too large to hold in float32.
        if self.adapter is None or families.is_decoder_only(self.config):
            return self.load_in(dtype, backend, {})
        wide = self.load(backend)
        narrow = build(wide.config.to_dict(), backend, wide.state_dict(), dtype=dtype)
        narrow.generation_config = wide.generation_config
        return narrow

    @functools.cached_property
    def _base_config(self) -> dict[str, Any]:
        own = self.adapter.base_folder if self.adapter else self.folder
        given = self.config_name or own
        values = given.to_dict() if hasattr(given, "to_dict") else read_config(given, **self.hub_options)
        if self.adapter and self._has_another_config and not self.config_name:
            values = self.adapter.tuned_config | {name: values[name] for name in TUNED_SETTINGS if name in values}
        family = families.FAMILIES.get(values.get("model_type", "")) if self.source == "builtin" else None
        return dict(family.defaults if family else {}) | values

    @property
    def _has_another_config(self) -> bool:
        return bool(self.config_name or (self.adapter and "model_type" in self.adapter.tuned_config))

    def _other_dtypes(self, dtype: str) -> list[str]:
        """Those that an adapter's base may have been trained in, where it would have had another digest.

        A decoder-only model's digest is of its weights in bfloat16. That cannot undo a rounding to float16, nor one
        that came before the mean was taken for the rows of new tokens.
        """
        if not families.is_decoder_only(self._base_config):
            return []
        has_grown = self.config.get("vocab_size") != self._base_config.get("vocab_size")
        trained_in = ["bfloat16", "float32"] if has_grown else ["bfloat16"] if dtype == "float16" else []
        return [other for other in trained_in if other != dtype]

    def _build(
        self, name: str, folder: Path, backend: Backend, overrides: dict[str, Any], dtype: str = "float32"
    ) -> BuiltinModel:
        values = self._base_config | overrides
        if "feed_forward_proj" in overrides:  # the saved two were derived from the old value
            values = {name: value for name, value in values.items() if name not in ("dense_act_fn", "is_gated_act")}
        model = build(values, backend, read_weights(folder), dtype=dtype)
        generation = {name: value for name, value in overrides.items() if name in SETTINGS}
        model.generation_config = GenerationConfig.of_model(folder, values).updated(**generation)
        model.name_or_path = name
        model.has_another_config = self._has_another_config or bool(overrides.keys() - SETTINGS)
        if not model.has_another_config:
            model.parameters.check_all_layers_are_used()
        return model


def build(
    config: Mapping[str, Any],
    backend: Backend,
    weights: Mapping[str, np.ndarray] | None,
    seed: int = 0,
    dtype: str = "float32",
) -> BuiltinModel:
    model = families.build(config, backend, weights, seed, dtype)
    if isinstance(model, EncoderDecoder):
        model.windows = Windows
    return model


def prompting(tokenizer: Tokenizer | None, config: Mapping[str, Any], system_prompt: str | None = None) -> Any:
    """The tokenizer that makes this model's sources: for one without an encoder, chat prompts."""
    if tokenizer is None or not families.is_decoder_only(config):
        if system_prompt and tokenizer is not None:
            raise UsageError("`system_prompt` is for a chat model, and this one has an encoder. Use `source_prefix`.")
        return tokenizer
    if isinstance(tokenizer, ChatTokenizer) and system_prompt is None:
        return tokenizer
    system_prompt = task_settings(config).get("system_prompt", "") if system_prompt is None else system_prompt
    return ChatTokenizer(tokenizer, system_prompt, families.sees_images(config))


def run_folder_of(model: Path) -> Path:
    return model.resolve().parent if (model / checkpoints.MANIFEST).exists() else model


def run_settings_beside(model: Path) -> dict[str, Any]:
    return read_json(run_folder_of(model) / RUN_SETTINGS, missing_ok=True)


def local_files(*names: str | Path | None) -> list[Path]:
    """The files of those that are local models, an adapter's base among them, or that are files themselves."""
    found: list[Path] = []
    for path in (Path(name).expanduser() for name in names if name and not str(name).lstrip().startswith("{")):
        base = local_base(read_json(path / peft_format.CONFIG, missing_ok=True)) if path.is_dir() else None
        found += [path] if path.is_file() else [*hub.model_files(path), *(hub.model_files(base) if base else ())]
    return found


class AutoModel:
    """Opens a built-in model of either kind."""

    @classmethod
    def _check_kind(cls, config: Mapping[str, Any]) -> None:
        wanted = AutoModelForCausalLM if families.is_decoder_only(config) else AutoModelForSeq2SeqLM
        if not issubclass(wanted, cls) and not issubclass(cls, wanted):
            raise UsageError(f"{cls.__name__} does not open a {config['model_type']} model. Use {wanted.__name__}.")

    @classmethod
    @hub.asking_once()
    def from_pretrained(
        cls,
        pretrained_model_name_or_path: str | Path,
        *,
        backend: str | Backend = "auto",
        device: str = "auto",
        config: Any = None,
        cache_dir: str | Path | None = None,
        revision: str | None = None,
        token: str | None = None,
        local_files_only: bool = False,
        **overrides: Any,
    ) -> Any:
        """Open a hub model or a folder. An adapter is opened on its base model, ready to use or to train further.

        `overrides` replace values of its configuration, such as `dropout_rate`.
        """
        for name in overrides.keys() & {"dtype", "torch_dtype"}:  # a name, or a framework's object
            overrides[name] = overrides[name] and str(overrides[name]).rpartition(".")[2].lower()
        lacking = upstream.FROM_PRETRAINED
        lacking.check({name: overrides.pop(name) for name in lacking.names if name in overrides})
        token = overrides.pop("use_auth_token", None) or token
        where: dict[str, Any] = {"cache_dir": cache_dir, "revision": revision, "token": token}
        where["local_files_only"] = local_files_only
        name_or_path = pretrained_model_name_or_path
        if subfolder := overrides.pop("subfolder", None):
            name_or_path = hub.model_folder(name_or_path, subfolder=subfolder, **where)
        generation = settings_of(overrides.pop("generation_config", None) or GenerationConfig())
        device = device_named(overrides.pop("device_map", None) or device)
        saved = SavedModel(str(name_or_path), where, config_name=config)
        saved.check_supported()  # before a framework takes its time to start
        cls._check_kind(saved.config)
        return saved.load(get_backend(backend, device), **generation | overrides)

    @classmethod
    def from_config(
        cls,
        config: Mapping[str, Any] | ModelConfig,
        *,
        backend: str | Backend = "auto",
        device: str = "auto",
        state_dict: Mapping[str, np.ndarray] | None = None,
        seed: int = 0,
    ) -> BuiltinModel:
        """A model with the given weights or, without any, random ones that are the same on every backend."""
        values = config if isinstance(config, Mapping) else config.to_dict()
        families.family_of(values)
        cls._check_kind(values)
        return build(values, get_backend(backend, device), state_dict, seed)


class AutoModelForSeq2SeqLM(AutoModel):
    """T5, BART and Pegasus."""


class AutoModelForCausalLM(AutoModel):
    """Llama, Qwen2 and Qwen3."""
