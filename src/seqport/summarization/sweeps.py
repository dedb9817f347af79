"""A recipe's sweep: a run for each combination of some flags' values, and their ranking."""

import hashlib
import itertools
import json
import logging
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from seqport import console
from seqport.api.arguments import Seq2SeqTrainingArguments
from seqport.errors import UsageError
from seqport.redaction import SECRETS
from seqport.reports import compare_runs, write_comparison
from seqport.reports.runs import Run
from seqport.runs import contents
from seqport.summarization import parsing, stages
from seqport.summarization.settings import Settings
from seqport.wording import aligned

logger = logging.getLogger(__name__)

MOST_RUNS = 256
_LONGEST_NAME = 80


@dataclass(frozen=True)
class Sweep:
    root: Path
    runs: dict[str, list[stages.Stage]]  # Each named run has one stage, or all of the recipe's.

    def report(self) -> None:
        """Rank the runs on their validation data, and compare them with the best."""
        last = {name: planned[-1] for name, planned in self.runs.items()}
        metric, sign = _ranked_by([stage.settings for stage in last.values()])
        scores = {name: Run.load(stage.folder).result(metric) for name, stage in last.items()}
        finite = {name: score for name, score in scores.items() if score is not None and math.isfinite(score)}
        ranked = sorted(scores, key=lambda name: -sign * finite.get(name, -sign * math.inf))
        table = [[f"{place}.", _shown(scores[name]), name] for place, name in enumerate(ranked, 1)]
        console.say(f"\nRanked by {metric}, on validation data", *(f"  {line}" for line in aligned(table)), "")
        if len(ranked) > 1:
            folders = [last[name].folder for name in ranked]
            try:
                console.say(*compare_runs(*folders))
                with contents.record_of(self.root).placing(contents.PRIVATE, contents.COMPARISON) as scratch:
                    language = last[ranked[0]].settings.script.report_language
                    write_comparison(folders, scratch / contents.COMPARISON, language)
                console.say(f"\nThe comparison is in {self.root / contents.COMPARISON}.")
            except UsageError as problem:
                logger.warning("The runs cannot be compared row by row. %s", problem)


def plan(recipe: Mapping[str, Any], flags: Mapping[str, Any], parser: parsing.Parser, extra: Sequence[type]) -> Sweep:
    shared = {name: value for name, value in recipe.items() if name != "sweep"}
    pinned = set(map(parsing.setting_of, flags))  # the command line overrides a recipe, and so its sweep
    swept = {name: x for name, x in _checked(recipe["sweep"]).items() if parsing.setting_of(name) not in pinned}
    overall = parsing.overlay(parser.from_mapping({k: x for k, x in shared.items() if k != "stages"}), flags)
    root = Seq2SeqTrainingArguments(overall.get("output_dir")).output_path
    if "seed" in swept and "validation_split" in overall and "data_seed" not in {*overall, *swept}:
        shared["data_seed"] = overall.get("seed", Seq2SeqTrainingArguments.seed)  # Each seed would hold other rows out.

    runs: dict[str, list[stages.Stage]] = {}
    for values in itertools.product(*swept.values()):
        chosen = dict(zip(swept, values, strict=True))
        name = _name(chosen)
        if name.casefold() in map(str.casefold, runs):
            raise UsageError(f"`sweep` lists a value twice, so two runs would be {name}. Remove one.")
        own = parsing.overlay(shared, chosen)
        if "stages" in recipe:
            given = parsing.overlay(parser.from_mapping(chosen), flags, {"output_dir": str(root / name)})
            runs[name] = stages.plan(own, given, parser, extra)
        else:
            runs[name] = stages.plan(own | {"stages": [{"name": name}]}, flags, parser, extra)
        if not runs[name][-1].settings.training.do_eval:
            raise UsageError("A sweep is ranked on validation data. Pass --validation_file or --validation_split.")
    return Sweep(root, runs)


def _checked(sweep: Any) -> dict[str, list[Any]]:
    if not (isinstance(sweep, dict) and sweep and all(isinstance(x, list) and x for x in sweep.values())):
        raise UsageError("`sweep` must give each flag a list of values, such as `learning_rate: [1.0e-4, 3.0e-4]`.")
    if fixed := sweep.keys() & {"output_dir", "recipe", "dry_run", "stages", *SECRETS}:
        raise UsageError(f"{', '.join(sorted(fixed))} cannot be swept. Set it above `sweep`.")
    if (count := math.prod(map(len, sweep.values()))) > MOST_RUNS:
        raise UsageError(f"The sweep has {count:,} combinations, and the limit is {MOST_RUNS}. List fewer values.")
    return sweep


def _name(chosen: Mapping[str, Any]) -> str:
    """It follows from the values alone, so a sweep that gains a value finds its finished runs."""
    spelt = {name: x if isinstance(x, str) else json.dumps(x, default=str) for name, x in chosen.items()}
    exact = "_".join(f"{name}-{value}" for name, value in sorted(spelt.items())) or "run"
    safe = re.sub(r"[^\w.-]+", "-", exact)[:_LONGEST_NAME]
    return safe if safe == exact else f"{safe.rstrip('-')}-{hashlib.sha256(exact.encode()).hexdigest()[:6]}"


def _ranked_by(runs: Sequence[Settings]) -> tuple[str, int]:
    """The metric, and 1 if more of it is better or else -1."""
    asked = {settings.given.get("metric_for_best_model") for settings in runs}
    if len(asked) == 1 and (name := asked.pop()):
        return f"eval_{name.removeprefix('eval_')}", 1 if runs[0].training.greater_is_better else -1
    return ("eval_rougeL", 1) if all(run.training.predict_with_generate for run in runs) else ("eval_loss", -1)


def _shown(score: float | None) -> str:
    return "none" if score is None else f"{score:.4f}"
