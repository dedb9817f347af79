"""From the command line and a recipe file to the settings that the user gave."""

import argparse
import collections
import dataclasses
import difflib
import functools
import json
import re
import shutil
import textwrap
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

import yaml

from seqport import native, redaction, upstream
from seqport.errors import UsageError
from seqport.summarization.settings import FLAG_GROUPS
from seqport.training.arguments import OLDER_SPELLINGS

_SYNONYMS = OLDER_SPELLINGS | {"num_beams": "generation_num_beams", "use_auth_token": "token"}

MOST_NEEDED = (
    *("model_name_or_path", "train_file", "validation_file", "validation_split", "test_file", "text_column"),
    *("summary_column", "output_dir", "overwrite_output_dir", "dry_run", "backend", "device", "max_source_length"),
    *("max_target_length", "num_train_epochs", "learning_rate", "per_device_train_batch_size"),
    *("gradient_accumulation_steps", "adapter", "bf16"),
)
_INTRODUCTION = """usage: {program} [RECIPE] [flags]

Fine-tune, evaluate and run a summarizer. With no model and no data, run the demo.
A switch takes --name or --name false, and one that is on by default also --no_name.
"""


class Parser:
    """Reads flags for some dataclasses, and returns only those that were given."""

    def __init__(self, groups: Collection[type]) -> None:
        self._groups = list(groups)
        self.fields = {field.name: field for group in groups for field in dataclasses.fields(group)}
        names = collections.Counter(field.name for group in groups for field in dataclasses.fields(group))
        if clashes := [name for name, count in names.items() if count > 1]:
            raise UsageError(f"The script's own flag --{clashes[0]} is one of seqport's too. Give it another name.")
        self._lacking = [name for name in upstream.TRAINING_ARGUMENTS.names if name not in self.fields]
        self.flags = [*self.fields, *self._lacking]

    @functools.cached_property
    def _parser(self) -> argparse.ArgumentParser:
        from transformers.hf_argparser import HfArgumentParser

        help_on = self._help

        class Refusing(HfArgumentParser):
            def format_help(self) -> str:
                return _INTRODUCTION.format(program=self.prog) + "\n".join(help_on()) + "\n"

            def error(self, message: str) -> NoReturn:
                raise UsageError(f"{message[0].upper()}{message[1:]}. See --help.")

        parser = Refusing(self._groups, allow_abbrev=False, conflict_handler="resolve")
        for name in self._lacking:
            spellings = {f"--{name}", f"--{name.replace('_', '-')}"}
            parser.add_argument(*spellings, dest=name, nargs="*")
        return parser

    def from_command_line(self, words: Sequence[str]) -> dict[str, Any]:
        redaction.learn_from(" ".join(words))
        if words and not words[0].startswith("-"):
            words = ["--recipe", *words]
        if "_parser" not in vars(self) and "model_source" in self.fields:
            _import_library_first(words)
        unset = object()  # argparse fills in a default only where the namespace has nothing
        given, strays = self._parser.parse_known_args(words, argparse.Namespace(**dict.fromkeys(self.fields, unset)))
        if flags := [word for word in strays if word.startswith("--")]:
            raise _refusal(flags[0].removeprefix("--").partition("=")[0], self.fields)
        if strays:
            raise UsageError(f"{strays[0]!r} belongs to no flag. Put a value with spaces in quotes.")
        lacking = {name: getattr(given, name) for name in self._lacking}
        upstream.TRAINING_ARGUMENTS.check({name: _value(x) for name, x in lacking.items() if x is not None})
        return {name: value for name, value in vars(given).items() if name in self.fields and value is not unset}

    def from_mapping(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """A recipe's values, converted and checked just as flags are."""
        return self.from_command_line([word for item in settings.items() for word in self._words(*item)])

    def _help(self) -> Iterator[str]:
        """The flags that most runs need come first, and then all the others by group."""
        sections = {"Flags that most runs need": [name for name in MOST_NEEDED if name in self.fields]}
        for group in self._groups:
            others = (field.name for field in dataclasses.fields(group) if field.name not in MOST_NEEDED)
            sections.setdefault(FLAG_GROUPS.get(group, "This script's own"), []).extend(others)
        width, indent = min(shutil.get_terminal_size().columns, 120), " " * 6
        wrapper = textwrap.TextWrapper(width, indent, indent, break_on_hyphens=False)
        for title, names in sections.items():
            yield f"\n{title}:"
            for name in names:
                yield f"  --{name}"
                yield from wrapper.wrap(meaning_of(self.fields[name]) + _default_of(self.fields[name]))

    def _words(self, name: str, value: Any) -> Iterator[str]:
        if name not in self.flags:
            raise _refusal(str(name), self.fields)
        if name in redaction.SECRETS:
            redaction.learn(value)
        if isinstance(value, list) and any(isinstance(item, list) for item in value):
            yield f"--{name}={json.dumps(value)}"
        elif isinstance(value, list):
            yield from [f"--{name}", *map(str, value)] if value else []
        elif value is False and name.endswith("strategy"):  # YAML reads a bare `no` as false
            yield f"--{name}=no"
        elif value is not None:
            yield f"--{name}={json.dumps(value) if isinstance(value, dict) else value}"


def meaning_of(field: dataclasses.Field) -> str:
    """A flag's help, with its choices. A script's own flag may have neither."""
    meaning = field.metadata.get("help", "").replace("%%", "%")  # argparse would need the sign doubled.
    choices = field.metadata.get("choices")
    return f"{meaning} One of: {', '.join(map(str, choices))}." if choices else meaning


def _default_of(field: dataclasses.Field) -> str:
    """Nothing for a flag that is off by default, or whose help explains its default."""
    default = field.default
    if default is None or default is False or default is dataclasses.MISSING or "Default" in meaning_of(field):
        return ""
    return f" Default: {'true' if default is True else default}."


def read_recipe(path: str | Path) -> dict[str, Any]:
    try:
        text = Path(path).expanduser().read_text(encoding="utf-8-sig")
        redaction.learn_from(text)
        recipe = json.loads(text) if Path(path).suffix.lower() == ".json" else yaml.safe_load(text)
    except OSError as error:
        raise UsageError(f"Cannot read the recipe {path} ({error.strerror}). Check the path.") from None
    except UnicodeDecodeError:
        raise UsageError(f"The recipe {path} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        raise UsageError(f"The recipe {path} is not valid JSON or YAML: {_mistake(error)}.") from None
    if not isinstance(recipe, dict):
        raise UsageError(f"The recipe {path} must map flag names to values, such as `learning_rate: 3e-4`.")
    return recipe


def setting_of(flag: str) -> str:
    return _SYNONYMS.get(flag, flag)


def overlay(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Later settings replace earlier ones, under whichever spelling."""
    merged: dict[str, Any] = {}
    for layer in layers:
        replaced = {setting_of(name) for name in layer}
        merged = {name: x for name, x in merged.items() if setting_of(name) not in replaced} | dict(layer)
    return merged


def _import_library_first(words: Sequence[str]) -> None:
    """The parser is transformers', and mindnlp works only if it is imported before transformers."""
    glance = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for name in ("recipe", "model_source", "backend"):
        glance.add_argument(*{f"--{name}", f"--{name.replace('_', '-')}"}, dest=name, nargs="?")
    flags = {name: value for name, value in vars(glance.parse_known_args(words)[0]).items() if value}
    settings = (read_recipe(flags["recipe"]) if "recipe" in flags else {}) | flags
    if settings.get("model_source") == "mindnlp" and not {"-h", "--help"}.intersection(words):
        native.prepare("mindnlp", settings.get("backend") or "auto")


def _mistake(error: Exception) -> str:
    """Where it is and what is wrong. YAML's own message quotes the line, which may hold a token."""
    if not isinstance(error, yaml.MarkedYAMLError):
        return " ".join(str(error).split())
    steps = ((error.context, error.context_mark), (error.problem, error.problem_mark))
    places = (f"{what} at line {at.line + 1}, column {at.column + 1}" if at else what for what, at in steps if what)
    return re.sub(r" '[^'<]{4,}'", "", ", ".join(places))


def _value(words: Sequence[str]) -> Any:
    """The value of a flag that only transformers has, whose type is not known here."""
    text = " ".join(words) if words else "true"
    return int(text) if text.isdigit() else {"true": True, "false": False}.get(text.lower(), text)


def _refusal(name: str, known: Collection[str]) -> UsageError:
    nearest = difflib.get_close_matches(name.lower().replace("-", "_"), known, 1)
    return UsageError(f"--{name} is not supported. " + (f"Did you mean --{nearest[0]}?" if nearest else "See --help."))
