"""The training loop's arguments, under the names and defaults of transformers, in its 4.x and 5.x spellings."""

import dataclasses
import inspect
import math
from abc import ABCMeta
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from seqport import upstream
from seqport.backends import Backend
from seqport.backends.base import CAPTURES
from seqport.errors import MOST_ROWS, UsageError, check_counts
from seqport.flags import as_list, flag, json_object
from seqport.generation.config import check_settings
from seqport.generation.flags import given_settings
from seqport.redaction import SECRETS
from seqport.training.schedules import SCHEDULES, check_schedule_options

# An older spelling, and the setting that it stands for.
OLDER_SPELLINGS = {
    "evaluation_strategy": "eval_strategy",
    "warmup_ratio": "warmup_steps",
    "group_by_length": "train_sampling_strategy",
    "sortish_sampler": "train_sampling_strategy",
    "adafactor": "optim",
    "no_cuda": "use_cpu",
    "activation_checkpointing": "gradient_checkpointing",
    "include_inputs_for_metrics": "include_for_metrics",
    "per_gpu_train_batch_size": "per_device_train_batch_size",
    "per_gpu_eval_batch_size": "per_device_eval_batch_size",
    "push_to_hub_model_id": "hub_model_id",
    "push_to_hub_token": "hub_token",
}
TRACKERS = ("tensorboard", "wandb", "mlflow")
_INTERVALS = ("no", "steps", "epoch")


class _TakesUpstreamArguments(ABCMeta):
    """A metaclass, because a subclass that is a dataclass gets a new __init__."""

    def __call__(cls, *values: Any, **named: Any) -> Any:
        own = inspect.getfullargspec(cls.__init__)  # type: ignore[misc]
        known = own.args + own.kwonlyargs
        others = named.keys() & upstream.TRAINING_ARGUMENTS.names if own.varkw else named.keys()
        lacking = {name: named.pop(name) for name in sorted(others) if name not in known}
        upstream.TRAINING_ARGUMENTS.check(lacking, known)
        arguments = super().__call__(*values, **named)
        vars(arguments).update(lacking)
        return arguments


@dataclass
class TrainingArguments(metaclass=_TakesUpstreamArguments):
    output_dir: str | None = flag(
        None,
        "The folder for the model, its scores and its report. Default: trainer_output, or a new folder in outputs/ "
        "for the demo.",
    )
    overwrite_output_dir: bool = flag(False, "Start over in a folder whose run is finished or cannot resume.")
    resume_from_checkpoint: str | None = flag(
        None,
        "Resume from this checkpoint's folder, or pass true for the newest. An unfinished run resumes without this "
        "flag.",
        nargs="?",
        const="true",
    )
    do_train: bool = flag(False, "Train the model. With no --do flag, the data files decide what is done.")
    do_eval: bool = flag(False, "Score the model on the validation data.")
    do_predict: bool = flag(False, "Summarize the test data.")

    per_device_train_batch_size: int = flag(8, "The number of rows in a training batch on each device.")
    per_device_eval_batch_size: int = flag(8, "The number of rows in an evaluation batch on each device.")
    gradient_accumulation_steps: int = flag(
        1, "Add up this many batches for each update. It acts as one large batch, in less memory."
    )
    num_train_epochs: float = flag(3.0, "How many times to go through the training data.")
    max_steps: int = flag(-1, "If above 0, train for this many updates, whatever --num_train_epochs says.")
    train_sampling_strategy: str = flag("random", "The order of the rows: random, sequential or group_by_length.")
    dataloader_drop_last: bool = flag(False, "Leave out an epoch's last update if it has too few rows.")
    dataloader_num_workers: int = flag(0, "The number of threads that prepare training batches in advance.")
    ignore_data_skip: bool = flag(False, "On resuming, read a streamed data set from its start again.")
    seed: int = flag(42, "The seed for dropout, sampling, new weights and the order of rows.")
    data_seed: int | None = flag(None, "A separate seed for the order of rows. Default: --seed.")
    full_determinism: bool = flag(
        False, "Make a run on an accelerator repeat exactly, with the same dropout as on a CPU. It is slower."
    )

    optim: str = flag("adamw_torch", "The optimizer: adamw_torch, or adafactor, which needs less memory.")
    learning_rate: float = flag(
        5e-5,
        "The peak learning rate. Default in the script: 5e-4 for T5, 1e-4 for a chat model, 3e-3 for an adapter and "
        "5e-5 for the rest, and less with --objective.",
    )
    lr_scheduler_type: str = flag("linear", f"The learning rate's schedule: {', '.join(SCHEDULES)}.")
    lr_scheduler_kwargs: dict | str | None = flag(None, "Options of that schedule, as a JSON object.")
    warmup_steps: float = flag(0, "The rate rises for this many updates or, if below 1, this share of them.")
    weight_decay: float = flag(0.0, "The weight decay. Biases and normalization weights never decay.")
    adam_beta1: float = flag(0.9, "The decay rate of AdamW's running mean of the gradients.")
    adam_beta2: float = flag(0.999, "The decay rate of AdamW's running mean of their squares.")
    adam_epsilon: float = flag(1e-8, "The small number with which AdamW avoids dividing by zero.")
    max_grad_norm: float = flag(1.0, "Clip the norm of all gradients to this. Pass 0 for no clipping.")
    label_smoothing_factor: float = flag(0.0, "Spread this share of each target over the whole vocabulary.")
    gradient_checkpointing: bool = flag(False, "Save memory by running each layer again in the backward pass.")
    bf16: bool = flag(False, "Compute in bfloat16, which is faster on a recent card. Weights stay in float32.")
    fp16: bool = flag(False, "Compute in float16, for a card that lacks bfloat16. Weights stay in float32.")
    use_cpu: bool = flag(False, "The same as --device cpu.")

    predict_with_generate: bool = flag(True, "Write summaries when evaluating, and not only compute the loss.")
    generation_max_length: int | None = flag(None, "The length limit of summaries, in tokens.")
    generation_num_beams: int | None = flag(None, "The number of beams; 1 is greedy search. Default: the model's own.")
    generation_config: dict | str | None = flag(
        None, "Further generation settings: a JSON object, a file that holds one, or a model to take them from."
    )
    eval_strategy: str = flag("no", "When to evaluate during training: no, steps or epoch.")
    eval_steps: float | None = flag(
        None, "Evaluate after every so many updates or, if below 1, such a share of them. Default: --logging_steps."
    )
    eval_delay: float = flag(0, "Wait for this many updates, or epochs, before the first evaluation.")
    eval_on_start: bool = flag(False, "Evaluate before the first update too.")
    eval_accumulation_steps: int | None = flag(None, "Accepted for compatibility with transformers. It has no effect.")
    include_for_metrics: list[str] | None = flag(None, "Pass inputs to give compute_metrics the source's ids too.")
    load_best_model_at_end: bool = flag(False, "End with the weights that scored best, and not the last ones.")
    metric_for_best_model: str | None = flag(
        None, "The score that picks the best model, such as rougeL. Default: loss."
    )
    greater_is_better: bool | None = flag(None, "Whether a higher score is better. Default: true, but for a loss.")
    early_stopping_patience: int | None = flag(None, "Stop after this many evaluations without improvement.")

    save_strategy: str = flag("steps", "When to write checkpoints: no, steps, epoch or best.")
    save_steps: float = flag(500, "Save after every so many updates or, if below 1, such a share of them.")
    save_total_limit: int | None = flag(None, "How many checkpoints to keep. The best and the newest always stay.")
    save_only_model: bool = flag(False, "Leave the optimizer out of checkpoints, which then cannot be resumed.")
    enable_jit_checkpoint: bool = flag(True, "Write a checkpoint on SIGTERM or Ctrl-C.")

    logging_strategy: str = flag("steps", "When to log the loss: no, steps or epoch.")
    logging_steps: float = flag(500, "Log after every so many updates or, if below 1, such a share of them.")
    logging_first_step: bool = flag(False, "Log the first update too.")
    log_level: str = flag("passive", "How much to log: debug, info, warning, error or critical. passive means info.")
    disable_tqdm: bool | None = flag(None, "Hide progress bars. Default: they are shown on a terminal.")
    report_to: list[str] | None = flag(None, "Send the logs to tensorboard, wandb, mlflow, all or none.")
    logging_dir: str | None = flag(None, "The folder for TensorBoard's files. Default: runs/ in --output_dir.")
    run_name: str | None = flag(None, "The run's name in the model card and in the trackers of --report_to.")
    push_to_hub: bool = flag(False, "Upload the model, its scores and its card to the Hugging Face Hub.")
    hub_model_id: str | None = flag(None, "The repository to upload to. Default: the name of --output_dir.")
    hub_token: str | None = flag(None, "An access token that may upload. Default: the one you logged in with.")
    hub_private_repo: bool | None = flag(None, "Create the repository as private.")

    evaluation_strategy: str | None = flag(None, "The same as --eval_strategy.")
    warmup_ratio: float | None = flag(None, "The same as --warmup_steps with a share below 1.")
    group_by_length: bool = flag(False, "The same as --train_sampling_strategy group_by_length.")
    sortish_sampler: bool = flag(False, "The same as --train_sampling_strategy group_by_length.")
    adafactor: bool = flag(False, "The same as --optim adafactor.")
    no_cuda: bool = flag(False, "The same as --use_cpu.")
    activation_checkpointing: bool = flag(False, "The same as --gradient_checkpointing.")
    include_inputs_for_metrics: bool = flag(False, "The same as --include_for_metrics inputs.")
    per_gpu_train_batch_size: int | None = flag(None, "The same as --per_device_train_batch_size.")
    per_gpu_eval_batch_size: int | None = flag(None, "The same as --per_device_eval_batch_size.")
    push_to_hub_model_id: str | None = flag(None, "The same as --hub_model_id.")
    push_to_hub_token: str | None = flag(None, "The same as --hub_token.")
    save_safetensors: bool = flag(True, "Accepted for compatibility. Weights are always saved as safetensors.")
    local_rank: int = flag(-1, "Accepted because older launchers pass it. It has no effect.")
    prediction_loss_only: bool = flag(False, "The same as --predict_with_generate false.")
    remove_unused_columns: bool = flag(True, "Give an overridden compute_loss only the model's own inputs.")
    whole_sentences: bool = flag(False, "Drop a last sentence that the length limit cut, unless it is the only one.")
    tf32: bool | None = flag(
        None,
        "Let torch multiply float32 faster, with less precision, on NVIDIA cards from Ampere on.",
        nargs="?",
        const=True,
    )
    capture: str = flag("decoding", "Which steps torch replays as CUDA graphs, for speed: none, decoding or all.")
    torch_compile: bool = flag(False, "Compile each layer and the decoding step with torch.compile.")
    torch_compile_backend: str | None = flag(
        None, "The backend of torch.compile, such as inductor. It turns --torch_compile on."
    )
    torch_compile_mode: str | None = flag(
        None, "The mode of torch.compile, such as max-autotune-no-cudagraphs. It turns --torch_compile on."
    )
    auto_find_batch_size: bool = flag(False, "When memory runs out, split each batch in half and go on.")

    def __post_init__(self) -> None:
        self.hub_options: dict[str, Any] = {}  # a script's, for the further models that these arguments name
        self.chosen_by_the_script: dict[str, Any] = {}  # These are its defaults, where the user has set nothing.
        self._translate_older_spellings()
        self._normalise()
        self._check_choices()
        self._check_numbers()
        self._check_combinations()

    def to_dict(self) -> dict[str, Any]:
        """The settings in their current spelling, without secrets."""
        names = (setting.name for setting in dataclasses.fields(self))
        return {name: getattr(self, name) for name in names if name not in (*OLDER_SPELLINGS, *SECRETS)}

    @property
    def unasked(self) -> list[str]:
        """The settings that are still as the script chose them."""
        return [name for name, value in self.chosen_by_the_script.items() if getattr(self, name) == value]

    @property
    def compute_dtype(self) -> str:
        return "bfloat16" if self.bf16 else "float16" if self.fp16 else "float32"

    @property
    def output_path(self) -> Path:
        return Path(self.output_dir or "trainer_output").expanduser()

    @property
    def row_seed(self) -> int:
        return self.seed if self.data_seed is None else self.data_seed

    def generation_settings(self) -> dict[str, Any]:
        """What these arguments ask for, over a model's own settings. Names that are not supported are refused."""
        settings = given_settings(self.generation_config, self.generation_max_length, self.generation_num_beams)
        check_settings(settings)
        return settings

    @property
    def compile_options(self) -> dict[str, Any] | None:
        given = {"backend": self.torch_compile_backend, "mode": self.torch_compile_mode}
        return {name: value for name, value in given.items() if value} if self.torch_compile else None

    def apply_to(self, backend: Backend) -> None:
        """Refuse what the device cannot do, and switch on what holds for the whole process."""
        self.check_precision(backend)
        with backend.compiling(self.compile_options):
            pass
        if self.tf32 is not None:
            backend.allow_tf32(self.tf32)
        if self.full_determinism and backend.device != "cpu":
            backend.be_deterministic()

    def check_precision(self, backend: Backend) -> None:
        if self.compute_dtype not in backend.dtypes:
            raise UsageError(
                f"{backend.name} cannot compute in {self.compute_dtype} on this {backend.device} device, only in "
                f"{' and '.join(backend.dtypes)}. Leave `{'bf16' if self.bf16 else 'fp16'}` out."
            )

    def get_warmup_steps(self, num_training_steps: int) -> int:
        return num_training_steps if self.warmup_ratio == 1 else in_steps(self.warmup_steps, num_training_steps)

    def _translate_older_spellings(self) -> None:
        meanings = {"group_by_length": "group_by_length", "sortish_sampler": "group_by_length"}
        meanings |= {"adafactor": "adafactor", "include_inputs_for_metrics": "inputs"}
        for older, current in OLDER_SPELLINGS.items():
            if value := getattr(self, older):
                value = meanings.get(older, value)
                if getattr(self, current) not in (getattr(TrainingArguments, current), value, [value]):
                    raise UsageError(f"`{older}` and `{current}` are one setting, and they disagree. Keep one.")
                setattr(self, current, value)

    def _normalise(self) -> None:
        self.output_dir = None if self.output_dir is None else str(self.output_dir)
        for name in ("eval_strategy", "save_strategy", "logging_strategy", "lr_scheduler_type", "optim"):
            setattr(self, name, getattr(getattr(self, name), "value", getattr(self, name)))  # transformers' enums
        self.report_to = [name for name in as_list(self.report_to) if name != "none"]
        self.predict_with_generate = self.predict_with_generate and not self.prediction_loss_only
        self.torch_compile = bool(self.torch_compile or self.torch_compile_backend or self.torch_compile_mode)
        self.include_for_metrics = as_list(self.include_for_metrics)
        if isinstance(self.lr_scheduler_kwargs, str):
            self.lr_scheduler_kwargs = json_object("lr_scheduler_kwargs", self.lr_scheduler_kwargs)
        if self.eval_steps is None:
            self.eval_steps = self.logging_steps
        if self.load_best_model_at_end or self.early_stopping_patience or self.save_strategy == "best":
            self.metric_for_best_model = self.metric_for_best_model or "loss"
        if self.greater_is_better is None and self.metric_for_best_model:
            self.greater_is_better = not self.metric_for_best_model.endswith("loss")

    def _check_choices(self) -> None:
        choices: dict[str, Collection[str]] = {
            "eval_strategy": _INTERVALS,
            "logging_strategy": _INTERVALS,
            "save_strategy": (*_INTERVALS, "best"),
            "train_sampling_strategy": ("random", "sequential", "group_by_length"),
            "optim": ("adamw", "adamw_torch", "adamw_torch_fused", "adamw_torch_npu_fused", "adafactor"),
            "lr_scheduler_type": SCHEDULES,
            "capture": CAPTURES,
            "log_level": ("passive", "debug", "info", "warning", "error", "critical"),
            "report_to": (*TRACKERS, "all"),
            "include_for_metrics": ("inputs",),
        }
        for name, allowed in choices.items():
            for value in as_list(getattr(self, name)):
                if value not in allowed:
                    raise UsageError(f"`{name}={value!r}` is not supported. Choose from: {', '.join(allowed)}.")
        assert not isinstance(self.lr_scheduler_kwargs, str)
        check_schedule_options(self.lr_scheduler_type, self.lr_scheduler_kwargs or {})

    def _check_numbers(self) -> None:
        counts = "per_device_train_batch_size per_device_eval_batch_size gradient_accumulation_steps "
        counts += "generation_max_length generation_num_beams early_stopping_patience"
        sizes = "learning_rate weight_decay max_grad_norm adam_epsilon eval_delay save_total_limit "
        sizes += "dataloader_num_workers num_train_epochs"
        intervals = [kind for kind in ("eval", "save", "logging") if getattr(self, f"{kind}_strategy") == "steps"]
        rules = [
            (counts, "a whole number of at least 1", lambda x: x >= 1 and isinstance(x, int)),
            ("gradient_accumulation_steps", f"{MOST_ROWS:,} at most", lambda x: x <= MOST_ROWS),
            ("eval_steps save_steps logging_steps", "finite", math.isfinite),
            (sizes, "0 or more", lambda x: 0 <= x < math.inf),
            ("adam_beta1 adam_beta2 label_smoothing_factor", "at least 0 and below 1", lambda x: 0 <= x < 1),
            ("warmup_ratio", "between 0 and 1", lambda x: 0 <= x <= 1),
            ("warmup_steps", "a whole number or a share below 1", lambda x: x == 0 or _is_interval(x)),
            (" ".join(f"{kind}_steps" for kind in intervals), "a whole number or a share above 0", _is_interval),
        ]
        for names, wanted, holds in rules:
            for name in names.split():
                value = getattr(self, name)
                if value is not None and not (isinstance(value, int | float) and holds(value)):
                    raise UsageError(f"`{name}` must be {wanted}, not {value!r}.")
        check_counts(**{name: getattr(self, name) for name in counts.split() if name.endswith("batch_size")})

    def _check_combinations(self) -> None:
        if not self.save_safetensors:
            raise UsageError("`save_safetensors=False` is not supported: nothing is saved as a pickle. Leave it out.")
        if self.torch_compile and self.full_determinism:
            raise UsageError(
                "`torch_compile` draws dropout masks of its own, so `full_determinism` cannot hold. Keep one."
            )
        if self.bf16 and self.fp16:
            raise UsageError("`bf16` and `fp16` exclude each other. Prefer `bf16` where the device has it.")
        for name in ("load_best_model_at_end", "early_stopping_patience"):
            if getattr(self, name) and self.eval_strategy == "no":
                raise UsageError(f"`{name}` needs evaluations to compare. Set `eval_strategy` to steps or epoch.")
        if self.save_strategy == "best" and self.eval_strategy == "no":
            raise UsageError("`save_strategy='best'` needs evaluations. Set `eval_strategy` to steps or epoch.")
        if self.num_train_epochs == 0 and self.max_steps <= 0:
            raise UsageError("`num_train_epochs=0` leaves nothing to train. Raise it, or set `max_steps`.")


def in_steps(count_or_share: float, total: int) -> int:
    return int(count_or_share) if count_or_share >= 1 else math.ceil(count_or_share * total)


def _is_interval(value: float) -> bool:
    return 0 < value < 1 or (value >= 1 and float(value).is_integer())
