"""The way into a summarization script."""

import contextlib
import dataclasses
import functools
import gc
import logging
import sys
from collections.abc import Callable, Sequence

from seqport.data import inspect_data
from seqport.summarization import console, parsing, stages
from seqport.summarization.job import Job
from seqport.summarization.options import FLAG_GROUPS
from seqport.training import output_folder, ranks, resuming

logger = logging.getLogger(__name__)


def launch(main: Callable[[Job], None], *extra_flags: type, argv: Sequence[str] | None = None) -> None:
    """Parse the command line and call `main` with the job that it describes.

    `extra_flags` are dataclasses of the script's own flags, which `job.arguments` returns filled in.
    """
    parser = parsing.Parser([*FLAG_GROUPS, *extra_flags])
    with console.user_facing(parser.fields):
        flags = parser.from_command_line(sys.argv[1:] if argv is None else argv)
        recipe = parsing.read_recipe(flags["recipe"]) if "recipe" in flags else {}
        if "stages" in recipe:
            _run_stages(main, stages.plan(recipe, flags, parser, extra_flags))
        else:
            _run(main, Job(parsing.overlay(parser.from_mapping(recipe), flags), extra_flags))


def _run(main: Callable[[Job], None], job: Job) -> None:
    args, backend = job.training_args, job.backend
    _set_log_level(job)
    job.share_output_dir()
    with contextlib.ExitStack() as claims:
        with ranks.together(backend):
            if backend.rank == 0 and not job.script_args.dry_run:
                claims.enter_context(output_folder.claim(job.output_dir))
            if args.do_train:
                resume = resuming.parse_resume(args.resume_from_checkpoint)
                output_folder.check_trainable(job.output_dir, resume, args.overwrite_output_dir)
        if job.script_args.dry_run:
            _show(job)
            return
        main(job)
        if args.do_train and backend.rank == 0:
            output_folder.finish_training(job.output_dir)


def _run_stages(main: Callable[[Job], None], planned: Sequence[stages.Stage]) -> None:
    first = planned[0].job
    backend, is_dry = first.backend, any(stage.job.script_args.dry_run for stage in planned)
    writes = backend.rank == 0 and not is_dry
    _set_log_level(first)
    with contextlib.ExitStack() as claims:
        with ranks.together(backend):
            if writes:
                claims.enter_context(output_folder.claim(first.output_dir.parent))
            due = stages.pending(planned)
            for stage in due:
                stages.check_inputs(stage)
        if writes:  # or, after a crash, a stage would pass for finished although the one before it had run again
            for stage in due:
                (stage.folder / stages.RECORD).unlink(missing_ok=True)

        for stage in due:
            logger.info("Stage %d of %d: %s", planned.index(stage) + 1, len(planned), stage.name)
            if is_dry:
                has_rows = stage.vocabulary is None and stage.source not in due
                (_show if has_rows else _show_settings)(stage.job)
            elif stage.vocabulary is None:
                _run(functools.partial(_recorded, main, stage), stage.job)
                gc.collect()  # a model refers to itself, and the next stage needs its memory
            else:
                with ranks.together(backend):
                    if writes:
                        stages.run_vocabulary_stage(stage)
    if not is_dry:
        logger.info("All stages are finished. The last is in %s.", planned[-1].folder)


def _recorded(main: Callable[[Job], None], stage: stages.Stage, job: Job) -> None:
    main(job)
    with ranks.together(job.backend):
        if job.backend.rank == 0:
            stage.record()


def _set_log_level(job: Job) -> None:
    console.set_log_level(job.training_args.log_level if job.backend.rank == 0 else "error")


def _show(job: Job) -> None:
    report = inspect_data(job.datasets, job.tokenizer)
    _show_settings(job)
    print(f"\n{report.describe()}")
    report.check()


def _show_settings(job: Job) -> None:
    defaults = {field.name: field.default for group in FLAG_GROUPS for field in dataclasses.fields(group)}
    print("Settings in force (* differs from the default)")
    for name, value in job.settings().items():
        if value not in (None, []):
            print(f" {' ' if value == defaults.get(name) else '*'} {name}: {value!r}")
