"""The script's flags for the model, the data and the run as a whole."""

from dataclasses import dataclass

from seqport import native
from seqport.api.loading import SavedModel
from seqport.backends import BACKENDS, DEVICES
from seqport.chat import ChatArguments
from seqport.data import DataArguments
from seqport.errors import check_counts
from seqport.flags import flag
from seqport.long_documents import LongDocumentArguments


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
    cache_dir: str | None = flag(None, "Where downloads and token ids are kept.")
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
class ReadingArguments(ChatArguments, LongDocumentArguments, DataArguments):
    """A job's `data_args`."""

    def __post_init__(self) -> None:
        DataArguments.__post_init__(self)
        ChatArguments.__post_init__(self)


@dataclass
class ScriptArguments:
    recipe: str | None = flag(None, "A JSON or YAML file of settings, which flags override. It may also come first.")
    dry_run: bool = flag(False, "Check the flags and the data, and show them, without loading weights.")
    num_beams: int | None = flag(None, "The same as --generation_num_beams.")
    rouge_chinese_tokens: str = flag("char", "How ROUGE counts Chinese.", choices=["char", "word"])
    preprocessing_num_workers: int | None = flag(None, "Threads of a fast tokenizer. Default: every core.")
    overwrite_cache: bool = flag(False, "Tokenize the data again, though its ids were kept.")
    score_untuned: bool = flag(True, "After training, score the starting model too, for the report.")
    max_untuned_samples: int = flag(100, "Score it on a sample of so many rows of each split.")
    preprocess: str | None = flag(
        None, "Clean each row with this module:function. none runs a model without its cleaning."
    )

    def __post_init__(self) -> None:
        check_counts(preprocessing_num_workers=self.preprocessing_num_workers)
        check_counts(max_untuned_samples=self.max_untuned_samples)
