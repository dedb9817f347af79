"""The `seqport` command. Each subcommand is a module with HELP, add_arguments and run."""

import argparse
import importlib
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import NoReturn

from seqport import redaction
from seqport.console import as_message, user_facing
from seqport.version import __version__

COMMANDS = ("summarize", "serve", "rouge", "check", "compare", "export", "doctor", "merge", "extend-vocabulary")


def module_of(command: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{command.replace('-', '_')}")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(as_message(message))


def main(argv: Sequence[str] | None = None) -> None:
    words = list(sys.argv[1:] if argv is None else argv)
    redaction.learn_from(" ".join(words))
    parser = _Parser(prog="seqport", description="Tools around a summarization run.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name in words[:1] if words and words[0] in COMMANDS else COMMANDS:  # A command loads only what it needs.
        module = module_of(name)
        module.add_arguments(commands.add_parser(name, help=module.HELP, description=module.HELP, allow_abbrev=False))
    with user_facing(()):
        if not words or words[0] not in COMMANDS:
            parser.parse_args(words)  # exits, with the help, the version or the mistake
        # Files may stand on both sides of a flag.
        args = commands.choices[words[0]].parse_intermixed_args(words[1:], argparse.Namespace(command=words[0]))
    with user_facing(vars(args)):
        module_of(words[0]).run(args)
