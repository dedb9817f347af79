"""What training minimises: the arguments that choose an objective and set it, and the columns that it reads."""

import dataclasses
import math
import pkgutil
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from seqport.data.columns import named
from seqport.data.converting import RowRequest
from seqport.errors import UsageError, check_counts
from seqport.flags import flag
from seqport.objectives.whole_summaries import token_log_probs
from seqport.training.objective import Loss, Objective, Setup

__all__ = ["Loss", "Objective", "Setup", "token_log_probs"]

# Each objective's own settings, with their defaults.
SETTINGS: dict[str, dict[str, Any]] = {
    "likelihood": {},
    "dpo": {"beta": 0.1, "likelihood_weight": 1.0, "chosen_column": "chosen", "rejected_column": "rejected"},
    "kto": {"beta": 0.1, "desirable_weight": 1.0, "undesirable_weight": 1.0, "desirable_column": None},
    "brio": {"reward": "rouge", "num_candidates": 6, "candidate_diversity": 1.0, "ranking_margin": 0.1}
    | {"ranking_length_penalty": 0.6, "ranking_weight": 0.02, "likelihood_weight": 1.0},
    "grpo": {"reward": "rouge", "num_candidates": 6, "beta": 0.04, "epsilon": 0.2, "num_iterations": 1},
}
# Each is imported only once it is chosen.
_CLASSES = {"dpo": "preferences:Dpo", "kto": "preferences:Kto", "brio": "brio:Brio", "grpo": "grpo:Grpo"}
MOST_CANDIDATES = 256


@dataclass(kw_only=True)
class ObjectiveArguments:
    objective: str = flag(
        "likelihood",
        "What training minimises. likelihood is ordinary fine-tuning. dpo and kto learn from people's verdicts on "
        "summaries, and brio and grpo from a reward.",
        choices=list(SETTINGS),
    )
    beta: float | None = flag(
        None,
        "For dpo, kto and grpo: a higher value keeps the model nearer to its start. Default: 0.1, or 0.04 for grpo.",
    )
    likelihood_weight: float | None = flag(None, "For dpo and brio: the weight of the ordinary loss. Default: 1.")
    chosen_column: str | None = flag(None, "For dpo: the column of the better summaries. Default: chosen.")
    rejected_column: str | None = flag(None, "For dpo: the column of the worse summaries. Default: rejected.")
    desirable_column: str | None = flag(
        None, "For kto: the column that says whether a summary is good. Default: desirable, or else label."
    )
    desirable_weight: float | None = flag(None, "For kto: the weight of the good summaries. Default: 1.")
    undesirable_weight: float | None = flag(None, "For kto: the weight of the bad summaries. Default: 1.")
    reward: str | None = flag(
        None,
        "For brio and grpo: what scores a summary. Give rouge, faithfulness, module:function, or a sum such as 'rouge "
        "+ 0.5*faithfulness'. Default: rouge.",
    )
    num_candidates: int | None = flag(None, "For brio and grpo: how many summaries of a row to compare. Default: 6.")
    candidate_diversity: float | None = flag(None, "For brio: the penalty that makes candidates differ. Default: 1.")
    ranking_margin: float | None = flag(
        None, "For brio: how far each candidate should outscore the next. Default: 0.1."
    )
    ranking_length_penalty: float | None = flag(
        None, "For brio: a candidate's score is divided by its length to this power. Default: 0.6."
    )
    ranking_weight: float | None = flag(None, "For brio: the weight of the ranking loss. Default: 0.02.")
    epsilon: float | None = flag(None, "For grpo: the share by which a token's probability may move. Default: 0.2.")
    num_iterations: int | None = flag(None, "For grpo: how many updates use each batch of samples. Default: 1.")

    @property
    def objective_settings(self) -> dict[str, Any]:
        given = {name: getattr(self, name) for name in SETTINGS[self.objective]}
        return SETTINGS[self.objective] | {name: value for name, value in given.items() if value is not None}

    def __post_init__(self) -> None:
        if self.objective not in SETTINGS:
            raise UsageError(f"`objective={self.objective!r}` is not supported. Choose from: {', '.join(SETTINGS)}.")
        settings = self.objective_settings
        check_counts(**{name: value for name, value in settings.items() if name.startswith("num_")})
        for name, value in settings.items():
            is_number = isinstance(SETTINGS[self.objective][name], float)
            if is_number and not (isinstance(value, int | float) and 0 <= value < math.inf):
                raise UsageError(f"`{name}` must be 0 or more, not {value!r}.")
        for name in {"dpo": ["beta"], "kto": ["beta"], "brio": ["candidate_diversity"]}.get(self.objective, []):
            if settings[name] == 0:
                raise UsageError(f"`{name}=0` leaves {self.objective} nothing to learn. Raise it.")
        if not 2 <= settings.get("num_candidates", 2) <= MOST_CANDIDATES:
            raise UsageError(f"`num_candidates` must lie between 2 and {MOST_CANDIDATES}, for they are compared.")

    def build_objective(self) -> Objective | None:
        """None for likelihood, which is the trainer's own."""
        if self.objective == "likelihood":
            return None
        return pkgutil.resolve_name(f"seqport.objectives.{_CLASSES[self.objective]}")(**self.objective_settings)


@dataclass(frozen=True)
class _Request(RowRequest):
    fallback_summary: str = "completion"
    reserved: tuple[str, ...] = ()  # the objective's own columns

    def _candidates(self, names: Sequence[str]) -> tuple[list[str], list[str], list[str]]:
        taken = {column for name in self.reserved for column in named(names, name)}
        free = [name for name in names if name not in taken]
        texts, summaries, ids = super()._candidates(free)
        texts = texts or ([] if self.text else named(free, "prompt"))
        return texts, summaries or ([] if self.summary else named(free, self.fallback_summary)), ids


def request_for(args: ObjectiveArguments, split: str, request: RowRequest) -> RowRequest:
    settings = args.objective_settings
    values = {field.name: getattr(request, field.name) for field in dataclasses.fields(request)}
    if args.objective == "dpo":
        chosen = settings["chosen_column"]
        values["summary"] = chosen if split == "train" else request.summary
        return _Request(**values, fallback_summary=chosen, reserved=(settings["rejected_column"],))
    if args.objective == "kto":
        return _Request(**values, reserved=(settings["desirable_column"] or "label",))
    # GRPO names the rows that lack what its reward needs.
    values["need_summaries"] &= args.objective != "grpo"
    return _Request(**values)
