"""What --help shows."""

import argparse
import dataclasses
import re

import pytest

from seqport.cli import COMMANDS, module_of
from seqport.summarization import launch
from seqport.summarization.parsing import MOST_NEEDED
from seqport.summarization.settings import FLAG_GROUPS

FIELDS = [field for group in FLAG_GROUPS for field in dataclasses.fields(group)]
SENTENCES = re.compile(r"[A-Z].* .*\.")


@dataclasses.dataclass
class OwnFlags:
    share: float = dataclasses.field(default=0.5, metadata={"help": "Keep 50%% of the rows."})
    names: list[str] = dataclasses.field(default_factory=list)


def help_of(capsys, *own_flags):
    with pytest.raises(SystemExit) as stop:
        launch(lambda job: pytest.fail("the script ran"), *own_flags, argv=["--help"])
    assert stop.value.code == 0
    return capsys.readouterr().out


def test_the_script_lists_the_twenty_most_needed_flags_first_and_then_every_other(capsys):
    listed = re.findall(r"^  --(\w+)$", help_of(capsys), re.MULTILINE)
    assert listed[:20] == list(MOST_NEEDED)
    assert listed[:2] == ["model_name_or_path", "train_file"]
    assert sorted(listed) == sorted(field.name for field in FIELDS)


def test_a_scripts_own_flags_are_listed_with_their_defaults(capsys):
    shown = help_of(capsys, OwnFlags)
    assert shown.endswith("own:\n  --share\n      Keep 50% of the rows. Default: 0.5.\n  --names\n")


def test_every_flag_of_the_script_is_explained():
    assert not [field.name for field in FIELDS if not SENTENCES.fullmatch(field.metadata["help"])]


@pytest.mark.parametrize("command", COMMANDS)
def test_every_flag_of_a_command_is_explained(command):
    module_of(command).add_arguments(parser := argparse.ArgumentParser(add_help=False))
    assert not [action.dest for action in parser._actions if not SENTENCES.fullmatch(action.help or "")]
    assert SENTENCES.fullmatch(module_of(command).HELP)
    assert parser.format_help()
