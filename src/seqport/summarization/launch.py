"""The way into a summarization script."""

import contextlib
import dataclasses
import sys
from collections.abc import Callable, Sequence

from seqport.data import inspect_data
from seqport.summarization import console, parsing
from seqport.summarization.job import FLAG_GROUPS, Job
from seqport.training import output_folder, ranks, resuming


def launch(main: Callable[[Job], None], *extra_flags: type, argv: Sequence[str] | None = None) -> None:
    """Parse the command line and call `main` with the job that it describes.

    `extra_flags` are dataclasses of the script's own flags, which `job.arguments` returns filled in.
    """
    with console.user_facing():
        parser = parsing.Parser([*FLAG_GROUPS, *extra_flags])
        flags = parser.from_command_line(sys.argv[1:] if argv is None else argv)
        recipe = parsing.read_recipe(flags["recipe"]) if "recipe" in flags else {}
        _run(main, Job(parsing.overlay(parser.from_mapping(recipe), flags), extra_flags))


def _run(main: Callable[[Job], None], job: Job) -> None:
    args, backend = job.training_args, job.backend
    console.set_log_level(args.log_level if backend.rank == 0 else "error")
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


def _show(job: Job) -> None:
    report = inspect_data(job.datasets, job.tokenizer)
    defaults = {field.name: field.default for group in FLAG_GROUPS for field in dataclasses.fields(group)}
    print("Settings in force (* differs from the default)")
    for name, value in job.settings().items():
        if value not in (None, []):
            print(f" {' ' if value == defaults.get(name) else '*'} {name}: {value!r}")
    print(f"\n{report.describe()}")
    report.check()
