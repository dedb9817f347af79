"""The `seqport` command. Each subcommand is a module with HELP, add_arguments and run."""

import argparse
import sys
from collections.abc import Sequence
from typing import NoReturn

from seqport import redaction
from seqport.cli import check, compare, doctor, export, extend_vocabulary, merge, rouge, summarize
from seqport.summarization.console import as_message, user_facing
from seqport.version import __version__

COMMANDS = {
    "summarize": summarize,
    "rouge": rouge,
    "check": check,
    "compare": compare,
    "export": export,
    "doctor": doctor,
    "merge": merge,
    "extend-vocabulary": extend_vocabulary,
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(as_message(message))


def main(argv: Sequence[str] | None = None) -> None:
    words = list(sys.argv[1:] if argv is None else argv)
    redaction.learn_from(" ".join(words))
    parser = _Parser(prog="seqport", description="Tools around a summarization run.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, module in COMMANDS.items():
        module.add_arguments(commands.add_parser(name, help=module.HELP, description=module.HELP, allow_abbrev=False))
    with user_facing(()):
        if not words or words[0] not in COMMANDS:
            parser.parse_args(words)  # exits, with the help, the version or the mistake
        # Files may stand on both sides of a flag.
        args = commands.choices[words[0]].parse_intermixed_args(words[1:], argparse.Namespace(command=words[0]))
    with user_facing(vars(args)):
        COMMANDS[words[0]].run(args)
