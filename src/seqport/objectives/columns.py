"""Finding the source and the summary in files of preferences, whose columns have names of their own."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from seqport.data.columns import named
from seqport.data.converting import RowRequest
from seqport.objectives.arguments import ObjectiveArguments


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
