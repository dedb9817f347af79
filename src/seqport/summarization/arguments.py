"""The script's flags other than those for data and training."""

from dataclasses import dataclass
from typing import Any

from seqport.adapters import selection
from seqport.adapters.base import AdapterConfig
from seqport.adapters.model import DEFAULT_RANK
from seqport.backends import BACKENDS, DEVICES
from seqport.errors import UsageError
from seqport.flags import flag
from seqport.inference import SavedModel
from seqport.models import native

NO_ADAPTER = "none"


@dataclass
class ModelArguments:
    model_name_or_path: str | None = flag(None, "A hub model or a folder. With no model and no data: the demo.")
    backend: str = flag("auto", "The framework.", choices=["auto", *BACKENDS])
    device: str = flag("auto", "cuda and npu stand for gpu and ascend.", choices=list(DEVICES))
    static_shapes: bool | None = flag(None, "Pad to a few fixed shapes. Default: on Ascend.", nargs="?", const=True)
    portable_kernels: bool = flag(False, "On a CPU, use the framework's own operators instead of our quicker kernels.")
    model_source: str = flag("builtin", "Whose implementation of the model.", choices=["builtin", *native.SOURCES])
    config_name: str | None = flag(None, "Another config.json, or a model that has it.")
    tokenizer_name: str | None = flag(None, "Another model's tokenizer.")
    use_fast_tokenizer: bool = flag(True, "Prefer the tokenizers library's implementation.")
    trust_remote_code: bool = flag(False, "Let a tokenizer or a library's model run code from its repository.")
    cache_dir: str | None = flag(None, "Where downloads are kept.")
    model_revision: str = flag("main", "A branch, tag or commit of a hub model.")
    token: str | None = flag(None, "For private models. Default: the one you logged in with.")
    use_auth_token: str | None = flag(None, "The same as --token.")
    resize_position_embeddings: bool = flag(False, "Extend Pegasus to longer lengths instead of clamping them.")

    def __post_init__(self) -> None:
        self.token = self.token or self.use_auth_token
        self.backend = native.prepare(self.model_source, self.backend)

    def saved(self) -> SavedModel:
        where = {"cache_dir": self.cache_dir, "revision": self.model_revision, "token": self.token}
        return SavedModel(
            str(self.model_name_or_path), where, self.model_source, self.config_name, self.trust_remote_code
        )


@dataclass
class TuningArguments:
    adapter: str | None = flag(
        None, "Train only an adapter: lora, rslora, dora, pissa, lokr or loha. none merges the model's own first."
    )
    adapter_rank: int | None = flag(None, f"The adapter's rank. Default: {DEFAULT_RANK}.")
    adapter_alpha: float | None = flag(None, "The adapter's output is scaled by alpha / rank. Default: the rank.")
    adapter_dropout: float | None = flag(None, "Dropout on the adapter's input. Default: 0.")
    adapter_targets: list[str] | None = flag(
        None, "How the names of the adapted layers end, or all-linear. Default: the queries and values."
    )
    trainable_parameters: list[str] | None = flag(
        None, "Train only the parameters in whose names one of these regular expressions is found."
    )

    def __post_init__(self) -> None:
        settings = self.adapter_settings
        if self.adapter not in (None, NO_ADAPTER):  # an adapter's settings check themselves
            rank = settings.get("rank", DEFAULT_RANK)
            AdapterConfig(str(self.adapter), rank, settings.get("alpha", rank), settings.get("dropout", 0.0))
        elif settings and self.adapter is None:
            raise UsageError(f"--adapter_{next(iter(settings))} needs a kind of adapter. Add --adapter lora.")
        if self.trainable_parameters is not None:
            selection.compiled(self.trainable_parameters)

    @property
    def adapter_settings(self) -> dict[str, Any]:
        """Those that were given, as `add_adapter` takes them."""
        settings = {name: getattr(self, f"adapter_{name}") for name in ("rank", "alpha", "dropout", "targets")}
        return {name: value for name, value in settings.items() if value is not None}


@dataclass
class ScriptArguments:
    recipe: str | None = flag(None, "A JSON or YAML file of settings, which flags override. It may also come first.")
    dry_run: bool = flag(False, "Check the flags and the data, and show them, without loading weights.")
    num_beams: int | None = flag(None, "The same as --generation_num_beams.")
    rouge_chinese_tokens: str = flag("char", "How ROUGE counts Chinese.", choices=["char", "word"])
    preprocessing_num_workers: int | None = flag(None, "Threads of a fast tokenizer. Default: every core.")
    overwrite_cache: bool = flag(False, "Always met: the data is tokenized afresh in every run.")

    def __post_init__(self) -> None:
        if self.preprocessing_num_workers is not None and self.preprocessing_num_workers < 1:
            raise UsageError(f"--preprocessing_num_workers must be at least 1, not {self.preprocessing_num_workers}.")
