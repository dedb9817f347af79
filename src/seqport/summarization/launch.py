"""The way into a summarization script."""

import dataclasses
import functools
import gc
import inspect
import logging
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from seqport import console, identity
from seqport.data import Example, TokenizedDataset, inspect_data
from seqport.data.reading import check_all_were_read
from seqport.inference.prompts import EARLIER_INSTRUCTION
from seqport.runs import RunFolder, contents
from seqport.summarization import parsing, run_files, stages, sweeps
from seqport.summarization.job import Job
from seqport.summarization.notices import Notices
from seqport.summarization.settings import FLAG_GROUPS, Settings

logger = logging.getLogger(__name__)

LoadData = Callable[[Job], Mapping[str, TokenizedDataset]]


def launch(
    main: Callable[[Job], None],
    *extra_flags: type,
    argv: Sequence[str] | None = None,
    load_data: LoadData | None = None,
) -> None:
    """Parse the command line and call `main` with the job that it describes.

    `extra_flags` are dataclasses of the script's own flags, which `job.arguments` returns filled in. A dry run shows
    the data sets of `load_data`, by default the files' rows as they are, and does not call `main`.
    """
    with console.user_facing(()):
        parser = parsing.Parser([*FLAG_GROUPS, *extra_flags])
    script = _Script(main, load_data, parser.flags)
    with console.user_facing(parser.flags):
        flags = parser.from_command_line(sys.argv[1:] if argv is None else argv)
        recipe = parsing.read_recipe(flags["recipe"]) if "recipe" in flags else {}
        if "sweep" in recipe:
            script.run_sweep(sweeps.plan(recipe, flags, parser, extra_flags))
        elif "stages" in recipe:
            planned = stages.plan(recipe, flags, parser, extra_flags)
            if script.run_stages(planned, planned[0].folder.parent):
                logger.info("All stages are finished. The last is in %s.", planned[-1].folder)
        else:
            script.run(Settings(parsing.overlay(parser.from_mapping(recipe), flags), extra_flags))
        check_all_were_read(script.failures)


@dataclass(frozen=True)
class _Script:
    main: Callable[[Job], None]
    load_data: LoadData | None
    flags: Sequence[str]
    failures: list[Example] = dataclasses.field(default_factory=list)  # files that its runs could not read

    @functools.cached_property
    def code(self) -> str:
        """A digest of the script's own files, whose cleaning and metrics decide its results as its flags do."""
        sources = (getattr(inspect.unwrap(x), "__code__", None) for x in (self.main, self.load_data) if x)
        paths = {Path(code.co_filename) for code in sources if code}
        return identity.digest(sorted(map(identity.of_code, paths)))

    def run(self, settings: Settings, afterwards: Callable[[RunFolder], None] = lambda folder: None) -> None:
        args, ranks = settings.training, settings.backend.ranks
        _set_log_level(settings)
        if settings.is_demo:  # its folder is named by the clock, which each rank has read for itself
            args.output_dir = ranks.ask_first(str, args.output_dir)
        folder = RunFolder(args.output_path, ranks, run_files.local_files(settings))
        if settings.script.dry_run:
            ranks.on_first(run_files.check, settings, folder)
            self._show(settings)
            return
        with folder.running() if args.do_train else folder.held():
            ranks.on_first(run_files.check, settings, folder)
            if args.do_train and ranks.ask_first(settings.resumes_with_the_earlier_instruction, folder):
                settings.data.source_prefix = EARLIER_INSTRUCTION
            notices = Notices(folder, self.flags)
            with notices.kept(args.do_train, not folder.is_finished if args.do_train else settings.is_in_place):
                self.main(job := Job(settings, folder, notices, lambda: self.code))
            afterwards(folder)
        self.failures.extend(job.failures)

    def run_sweep(self, sweep: sweeps.Sweep) -> None:
        planned = [stage for run in sweep.runs.values() for stage in run]
        ranks = planned[0].settings.backend.ranks
        ranks.on_first(RunFolder(sweep.root).check_writable, [contents.COMPARISON])
        if self.run_stages(planned, sweep.root, are_ranked=True):
            ranks.on_first(stages.check_unchanged, planned, self.code)
            ranks.on_first(sweep.report)

    def run_stages(self, planned: Sequence[stages.Stage], root: Path, are_ranked: bool = False) -> bool:
        """False after a dry run."""
        first = planned[0].settings
        ranks = first.backend.ranks
        _set_log_level(first)
        pending = functools.partial(stages.pending, planned, self.code, are_ranked)
        if any(stage.settings.script.dry_run for stage in planned):
            self._show_stages(planned, pending())
            return False
        with RunFolder(root, ranks).held():
            places = ranks.ask_first(lambda: list(map(planned.index, pending())))
            due = [planned[place] for place in places]
            with ranks.together():
                for stage in due:
                    stages.check_inputs(stage)
            ranks.on_first(stages.check_folders, due)
            # All records go first. After a crash, a stage would else pass for finished though its source had run again.
            ranks.on_first(stages.forget, due)
            for stage in due:
                logger.info("Stage %d of %d: %s", planned.index(stage) + 1, len(planned), stage.name)
                ranks.on_first(stage.note_inputs, self.code)
                if stage.vocabulary is None:
                    for earlier in stage.ancestors():  # an adapter needs its base too
                        stages.mirror_model(earlier.folder, ranks)
                    self.run(stage.settings, afterwards=stage.record)
                    gc.collect()  # a model refers to itself, and the next stage needs its memory
                else:
                    ranks.on_first(stages.run_vocabulary_stage, stage)
        return True

    def _show_stages(self, planned: Sequence[stages.Stage], due: Sequence[stages.Stage]) -> None:
        for stage in due:
            stages.check_inputs(stage)
        stages.check_folders(due)
        for stage in due:
            logger.info("Stage %d of %d: %s", planned.index(stage) + 1, len(planned), stage.name)
            if stage.vocabulary is None and stage.source not in due:
                self._show(stage.settings)
            else:
                _show_settings(stage.settings.in_force(stage.settings.data, stage.settings.training))

    def _show(self, settings: Settings) -> None:
        folder = RunFolder(settings.training.output_path)
        job = Job(settings, folder, Notices(folder), lambda: self.code)
        report = inspect_data(self.load_data(job) if self.load_data else job.tokenize(job.read_splits()), job.tokenizer)
        _show_settings(settings.in_force(job.data_args, job.training_args))
        console.say(f"\n{report.describe()}")
        report.check()


def _set_log_level(settings: Settings) -> None:
    console.set_log_level(settings.training.log_level if settings.backend.ranks.is_first else "error")


def _show_settings(in_force: Mapping[str, Any]) -> None:
    defaults = {field.name: field.default for group in FLAG_GROUPS for field in dataclasses.fields(group)}
    print("Settings in force (* differs from the default)")
    for name, value in in_force.items():
        if value not in (None, []):
            console.say(f" {' ' if value == defaults.get(name) else '*'} {name}: {value!r}")
