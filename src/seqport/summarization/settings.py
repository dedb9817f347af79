"""A run's flags by group: what they imply, which of them cannot go together, and what the model settles."""

import contextlib
import copy
import dataclasses
import functools
import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from seqport import native
from seqport.adapters import NO_ADAPTER, TuningArguments
from seqport.api.arguments import Seq2SeqTrainingArguments
from seqport.api.loading import SavedModel
from seqport.backends import BACKENDS, DEVICES, Backend, get_backend
from seqport.backends.environment import HCCL_DETERMINISTIC
from seqport.chat import ChatArguments
from seqport.data import DataArguments, Example, cleaning, load_splits
from seqport.data.converting import RowRequest, Template
from seqport.data.splits import HELD_OUT, HeldOut
from seqport.data.tokenized import CANNOT_SEE_IMAGES
from seqport.errors import UsageError, check_counts
from seqport.flags import flag
from seqport.generation.config import check_settings, overlaid
from seqport.generation.flags import GenerationArguments, LengthArguments
from seqport.inference.prompts import EARLIER_INSTRUCTION
from seqport.inference.task import READING, Task
from seqport.labelling import TeacherArguments
from seqport.long_documents import LongDocumentArguments
from seqport.metrics import ROUGE_TYPES
from seqport.models import families
from seqport.models.config import positions
from seqport.objectives import SETTINGS, ObjectiveArguments, request_for
from seqport.redaction import SECRETS
from seqport.reports.language import LANGUAGES
from seqport.runs import RunFolder, checkpoints
from seqport.runs.folder import parse_resume
from seqport.summarization import demo
from seqport.training.arguments import OLDER_SPELLINGS

logger = logging.getLogger(__name__)


@dataclass
class ModelArguments:
    model_name_or_path: str | None = flag(
        None, "The model to start from: a folder or a hub name. With no model and no data, a demo runs."
    )
    backend: str = flag(
        "auto", "The framework to run on. auto takes one that is installed.", choices=["auto", *BACKENDS]
    )
    device: str = flag(
        "auto",
        "Where the model runs. auto takes a card if there is one. cuda means gpu, and npu means ascend.",
        choices=list(DEVICES),
    )
    static_shapes: bool | None = flag(
        None,
        "Pad batches to a few fixed shapes, which compile quickly. Default: true on an Ascend.",
        nargs="?",
        const=True,
    )
    portable_kernels: bool = flag(
        False, "On a CPU, use the framework's own operators instead of seqport's faster ones."
    )
    model_source: str = flag(
        "builtin",
        "Whose implementation of the model runs: seqport's own, or another library's.",
        choices=["builtin", *native.SOURCES],
    )
    config_name: str | None = flag(None, "Take config.json from this file or model instead.")
    tokenizer_name: str | None = flag(None, "Take the tokenizer from this model instead.")
    use_fast_tokenizer: bool = flag(True, "Use the fast tokenizer of the tokenizers library where there is one.")
    trust_remote_code: bool = flag(False, "Let a tokenizer or a library's model run code from its repository.")
    cache_dir: str | None = flag(None, "The folder where downloaded models and tokenized data are kept.")
    model_revision: str = flag("main", "The branch, tag or commit of a model on the hub.")
    token: str | None = flag(None, "An access token for private models. Default: the one you logged in with.")
    use_auth_token: str | None = flag(None, "The same as --token.")
    resize_position_embeddings: bool = flag(
        False, "Give Pegasus more positions if a length limit exceeds its own. Otherwise the limit is lowered."
    )

    def __post_init__(self) -> None:
        self.token = self.token or self.use_auth_token
        self.backend = native.prepare(self.model_source, self.backend)

    def saved(self) -> SavedModel:
        where = {"cache_dir": self.cache_dir, "revision": self.model_revision, "token": self.token}
        return SavedModel(
            str(self.model_name_or_path), where, self.model_source, self.config_name, self.trust_remote_code
        )


@dataclass
class ReadingArguments(ChatArguments, LengthArguments, LongDocumentArguments, DataArguments):
    """A job's `data_args`."""

    def __post_init__(self) -> None:
        DataArguments.__post_init__(self)
        ChatArguments.__post_init__(self)
        LengthArguments.__post_init__(self)


@dataclass
class ScriptArguments:
    recipe: str | None = flag(
        None, "A JSON or YAML file of settings, which other flags override. Its name may also be the first argument."
    )
    dry_run: bool = flag(False, "Check the flags and the data, show how the model would see them, and stop.")
    num_beams: int | None = flag(None, "The same as --generation_num_beams.")
    rouge_chinese_tokens: str = flag(
        "char", "Whether ROUGE counts Chinese text by characters or by words.", choices=["char", "word"]
    )
    preprocessing_num_workers: int | None = flag(None, "The number of threads that tokenize. Default: one a core.")
    overwrite_cache: bool = flag(False, "Tokenize the data again, even if it is in the cache.")
    score_untuned: bool = flag(True, "After training, also score the starting model, to compare in the report.")
    max_untuned_samples: int = flag(100, "How many rows of each split the starting model is scored on.")
    report_language: str = flag(
        "auto",
        "The language of report.html. auto chooses Chinese for Chinese data, and otherwise English.",
        choices=LANGUAGES,
    )
    preprocess: str | None = flag(
        None,
        "Clean each row with your own function, named as module:function. Pass none to run a model without the "
        "cleaning that it was tuned with.",
    )

    def __post_init__(self) -> None:
        check_counts(preprocessing_num_workers=self.preprocessing_num_workers)
        check_counts(max_untuned_samples=self.max_untuned_samples)


T = TypeVar("T")

# Each with its title in --help.
FLAG_GROUPS: dict[type, str] = {
    ModelArguments: "Model",
    TuningArguments: "Adapters",
    ReadingArguments: "Data",
    ScriptArguments: "Script",
    Seq2SeqTrainingArguments: "Training",
    GenerationArguments: "Generation",
    TeacherArguments: "A teacher",
}
_TEXTS = ("source_prefix", "source_template")  # A script may put these into its prompts, so they are never None.
_KEPT = (*_TEXTS, "teach_length")  # None would bring back what the model was saved with.


class Fitted(NamedTuple):
    data: ReadingArguments
    training: Seq2SeqTrainingArguments
    positions: int | None  # The model must grow to so many.


class Settings:
    """Checked as far as they can be with nothing loaded."""

    def __init__(self, given: Mapping[str, Any], extra_groups: Sequence[type] = ()) -> None:
        self.is_demo = demo.is_wanted(given)
        self.given = demo.settings() | dict(given) if self.is_demo else dict(given)
        self.model = self.group(ModelArguments)
        self.tuning = self.group(TuningArguments)
        self.data = self.group(ReadingArguments)
        self.training = self.group(Seq2SeqTrainingArguments)
        self.script = self.group(ScriptArguments)
        self.teacher = self.group(TeacherArguments)
        self._extras: list[Any] = [self.group(group) for group in extra_groups]
        self._settle_phases()
        self._settle_synonyms()
        self._check()
        if not self.training.do_train:
            self._prepare_to_evaluate()

    def group(self, group: type[T]) -> T:
        names = (field.name for field in dataclasses.fields(group))  # type: ignore[arg-type]
        return group(**{name: self.given[name] for name in names if name in self.given})

    @functools.cached_property
    def backend(self) -> Backend:
        model = self.model
        if self.training.full_determinism:
            os.environ.setdefault(HCCL_DETERMINISTIC, "true")
        backend = get_backend(model.backend, model.device, model.static_shapes, model.portable_kernels)
        if self.training.torch_compile and model.static_shapes is None and not backend.shapes.stays_on_device:
            backend = get_backend(backend.name, backend.device, static_shapes=True)
        self.training.apply_to(backend)
        return backend

    @property
    def splits(self) -> list[str]:
        """Those of "train", "eval" and "predict" that the run needs."""
        args = self.training
        evaluates = args.do_eval or args.eval_strategy != "no" or args.eval_on_start
        needs = {"train": args.do_train, "eval": evaluates, "predict": args.do_predict}
        return [split for split, is_needed in needs.items() if is_needed]

    @property
    def is_in_place(self) -> bool:
        return Path(str(self.model.model_name_or_path)).expanduser().resolve() == self.training.output_path.resolve()

    @functools.cached_property
    def held_out(self) -> HeldOut:
        saved, splits = dataclasses.replace(self.model.saved(), config_name=None), None
        with contextlib.suppress(UsageError):  # Whatever needs the model reports it.
            splits = (saved.config.get("task_specific_params") or {}).get(HELD_OUT)
        run = saved.run_settings
        trained_on = _data_named(run.get("train_file"), run.get("dataset_name"))
        if not run.get("do_train") or trained_on != _data_named(self.data.train_file, self.data.dataset_name):
            return HeldOut(splits)
        seed = run["seed"] if run.get("data_seed") is None else run["data_seed"]
        return HeldOut(splits, (seed, run.get("validation_split") or 0))

    def read(self, splits: Sequence[str], data: ReadingArguments) -> dict[str, Sequence[Example]]:
        """The rows, as any --preprocess leaves them."""
        preprocess = cleaning.load(self.script.preprocess, Template.of(data.source_template))
        options: dict[str, Any] = {"cache_dir": self.model.cache_dir, "token": self.model.token}
        if self.training.objective != "likelihood":
            options["adapt"] = functools.partial(request_for, self.training)
        if self.teacher.label_with:
            options["adapt"] = _to_be_labelled
        read = load_splits(data, splits, seed=self.training.row_seed, held_out=self.held_out, **options)
        return {split: cleaning.applied(rows, preprocess) for split, rows in read.items()}

    def reading(self, data: ReadingArguments) -> dict[str, Any]:
        """The flags that are a part of a model's task."""
        return {name: value for name, value in vars(data).items() if name in READING}

    def fitted_to(self, config: Mapping[str, Any], has_adapter: bool) -> Fitted:
        """Copies of the flags, with what the model with this config.json settles.

        A tuned model is evaluated with the lengths, the seed and the limit of its run. Training takes the flags' own.
        """
        args, saved = copy.copy(self.training), Task.resolve(config, can_grow=True)
        is_as_saved = saved.is_tuned and not args.do_train
        given = self.reading(self.data) | {"max_source_length": self.given.get("max_source_length")}
        has_target_length = not is_as_saved or self.given.keys() & {"max_target_length", "val_max_target_length"}
        given |= {} if has_target_length else {"max_target_length": None, "val_max_target_length": None}
        given |= {"teach_length": bool(self.data.teach_length)} if args.do_train else {}
        can_grow = self.model.resize_position_embeddings
        task = Task.resolve(config, can_grow, None if is_as_saved else self.data.max_source_length, **given)
        settled = {name: getattr(task, name) for name in given}
        unset: dict[str, Any] = {name: None for name, value in settled.items() if not value and name not in _KEPT}
        if is_as_saved:
            args.seed = self.given.get("seed", saved.seed)
        if not args.do_train:
            args.whole_sentences = self.given.get("whole_sentences", saved.whole_sentences)
        if has_target_length and not {"max_length", "max_new_tokens"} & args.generation_settings().keys():
            args.generation_max_length = task.val_max_target_length
        if args.do_train:
            chosen = training_defaults(config, has_adapter, args.objective) | {"logging_steps": args.logging_steps}
            asked = {OLDER_SPELLINGS.get(name, name) for name in self.given}
            args.chosen_by_the_script = {name: value for name, value in chosen.items() if name not in asked}
            vars(args).update(args.chosen_by_the_script)
        data = dataclasses.replace(self.data, **settled | unset)
        return Fitted(data, args, _positions_for(task, config) if can_grow else None)

    def resumes_with_the_earlier_instruction(self, folder: RunFolder) -> bool:
        """Whether an earlier release began this run of a chat model, with what was then the default."""
        resume = parse_resume(self.training.resume_from_checkpoint)
        if self.given.keys() & set(_TEXTS) or resume is False or (folder.is_finished and not resume):
            return False
        named = resume if isinstance(resume, Path) else None
        checkpoint = next(iter(checkpoints.newest_first(named or folder.path)), named)
        with contextlib.suppress(UsageError):  # Resuming reports a damaged checkpoint.
            config = SavedModel(str(checkpoint)).config if checkpoint else {}
            return Task.resolve(config, can_grow=True).source_prefix == EARLIER_INSTRUCTION
        return False

    def in_force(self, data: ReadingArguments, training: Seq2SeqTrainingArguments) -> dict[str, Any]:
        """Every flag and its value, without secrets."""
        groups: list[Any] = [self.model, self.tuning, data, self.script, self.teacher, *self._extras]
        values = {name: value for group in groups for name, value in dataclasses.asdict(group).items()}
        values |= {name: x for name, x in vars(self.group(GenerationArguments)).items() if x is not None}
        values |= training.to_dict() | {"num_beams": training.generation_num_beams}
        values |= {name: getattr(self.backend, name) for name in ("device", "static_shapes", "portable_kernels")}
        values["backend"] = self.backend.name
        return {name: value for name, value in values.items() if name not in SECRETS}

    def _settle_phases(self) -> None:
        args, data = self.training, self.data
        if not self.model.model_name_or_path:
            raise UsageError("There is data but no model. Pass --model_name_or_path, such as google-t5/t5-small.")
        if not (args.do_train or args.do_eval or args.do_predict):  # The data then says what to do.
            args.do_train = self.given.get("do_train", bool(data.train_file))
            args.do_eval = self.given.get("do_eval", bool(data.validation_file or data.validation_split))
            args.do_predict = self.given.get("do_predict", bool(data.test_file))
        if not (args.do_train or args.do_eval or args.do_predict):
            raise UsageError(
                "There is nothing to do. Pass --train_file, --validation_file or --test_file, "
                "or --dataset_name with --do_train, --do_eval or --do_predict."
            )

    def _settle_synonyms(self) -> None:
        args, script = self.training, self.script
        if script.num_beams is not None:
            if args.generation_num_beams not in (None, script.num_beams):
                raise UsageError("--num_beams and --generation_num_beams are one setting, and they disagree.")
            args.generation_num_beams = script.num_beams
        if flags := self.group(GenerationArguments).settings(args.generation_max_length):
            args.generation_config = overlaid(args.generation_settings(), flags)
        args.hub_options = {"cache_dir": self.model.cache_dir, "token": self.model.token}
        if args.use_cpu:
            if self.model.device not in ("auto", "cpu"):
                raise UsageError(f"--use_cpu and --device {self.model.device} disagree. Keep one.")
            self.model.device = "cpu"
        if script.preprocessing_num_workers:
            os.environ["RAYON_NUM_THREADS"] = str(script.preprocessing_num_workers)

    def check_model(self, saved: SavedModel) -> None:
        if self.tuning.adapter not in (None, NO_ADAPTER) and not saved.takes_adapters:
            raise UsageError("Adapters run on this model only as a built-in. Leave --model_source or --adapter out.")
        if (self.data.image_column or self.data.image_options) and not families.sees_images(saved.config):
            raise UsageError(CANNOT_SEE_IMAGES)

    def _check(self) -> None:
        if self.model.model_source == "builtin":  # Another library may know more settings.
            check_settings(self.training.generation_settings())
        if self.data.teach_length and self.training.objective != "likelihood":
            raise UsageError("--teach_length needs one summary a row. Use it in an earlier stage, without --objective.")
        if self.teacher.label_with and (self.training.objective != "likelihood" or self.data.image_column):
            raise UsageError("--label_with labels texts for plain training. Leave --objective and --image_column out.")
        if self.teacher.label_with and not {"train", "eval"} & set(self.splits):
            raise UsageError("--label_with labels training and validation rows, and this run has none.")
        own = {"objective", *SETTINGS[self.training.objective]}
        for name in (field.name for field in dataclasses.fields(ObjectiveArguments)):
            if name in self.given and name not in own:
                owners = " or ".join(objective for objective, settings in SETTINGS.items() if name in settings)
                raise UsageError(f"--{name} belongs to --objective {owners}. Choose that, or leave it out.")
        # A misspelt ROUGE is caught now, and not at the first evaluation. A script's own metrics are left alone.
        name = (self.training.metric_for_best_model or "loss").removeprefix("eval_")
        if name.lower().startswith("rouge") and name not in ROUGE_TYPES:
            raise UsageError(f"--metric_for_best_model {name} is not computed. Use one of: {', '.join(ROUGE_TYPES)}.")
        if name == "faithfulness" and not self.training.faithfulness_model:
            logger.warning("--metric_for_best_model faithfulness is computed only with a --faithfulness_model.")
        if name in ROUGE_TYPES and not self.training.predict_with_generate:
            raise UsageError(f"--metric_for_best_model {name} needs summaries. Leave --predict_with_generate on.")

    def _prepare_to_evaluate(self) -> None:
        args = self.training
        args.eval_strategy = "no"
        args.eval_on_start = False
        if args.resume_from_checkpoint:
            raise UsageError("--resume_from_checkpoint is for training. To evaluate one, pass it as the model.")


def _to_be_labelled(split: str, request: RowRequest) -> RowRequest:
    return request if split == "predict" else dataclasses.replace(request, need_summaries=False, is_to_be_labelled=True)


def _data_named(train_file: Any, dataset_name: str | None) -> tuple[set[Path], str | None]:
    names = [train_file] if isinstance(train_file, str) else train_file or []
    return {Path(name).expanduser().resolve() for name in names}, dataset_name


def _positions_for(task: Task, config: Mapping[str, Any]) -> int | None:
    """Those that the model must grow to, if any."""
    lengths = {"max_source_length": task.unbroken_length, "max_target_length": task.max_target_length}
    lengths["val_max_target_length"] = task.val_max_target_length
    limits = {name: positions(config, "encoder" if name == "max_source_length" else "decoder") for name in lengths}
    too_long = [name for name, limit in limits.items() if limit and lengths[name] > limit]
    if too_long and config.get("model_type") != "pegasus":
        raise UsageError(f"Only Pegasus can resize its positions. Lower --{too_long[0]} to {limits[too_long[0]]}.")
    return max(lengths.values()) if too_long else None


# The training settings that the script chooses where the user has not. docs/training.md has the runs behind them.

T5_RATE = 5e-4
DECODER_ONLY_RATE = 1e-4
OTHER_RATE = 5e-5  # This is BART's, and transformers' default.
ADAPTER_RATE = 3e-3
# A second stage moves a model that is good already, so it takes this share of the rate, for one epoch.
SHARE_OF_THE_RATE = {"dpo": 0.005, "kto": 0.02, "brio": 0.2, "grpo": 0.2}


def training_defaults(config: Mapping[str, Any], has_adapter: bool, objective: str) -> dict[str, float]:
    if has_adapter:
        rate = ADAPTER_RATE
    elif str(config.get("model_type")).endswith("t5"):
        rate = T5_RATE
    else:
        rate = DECODER_ONLY_RATE if families.is_decoder_only(config) else OTHER_RATE
    if objective not in SHARE_OF_THE_RATE:
        return {"learning_rate": rate}
    rate = float(f"{rate * SHARE_OF_THE_RATE[objective]:.1e}")
    return {"learning_rate": rate, "num_train_epochs": 1.0, "warmup_steps": 0.1}
