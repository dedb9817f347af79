"""Turn a model's name or path into a local folder, downloading only the files that are needed."""

import json
import logging
import os
import re
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, TypeVar

from seqport import redaction
from seqport.errors import UsageError

logger = logging.getLogger(__name__)
Token = TypeVar("Token", bound=str | bool | None)

OPTIONS = ("cache_dir", "revision", "token", "local_files_only", "subfolder")
# In order of preference. Each may be sharded, with an index named `<file>.index.json`.
WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin", "model_state.pdparams")
CTRANSLATE2_WEIGHTS = "model.bin"

_CTRANSLATE2_VOCABULARIES = ("shared_vocabulary.json", "vocabulary.json")
_PASSING_STATUSES = (429, 500, 502, 503, 504)
_RETRY_SECONDS = (1, 2, 4, 8)
_ADAPTER_WEIGHT_FILES = ("adapter_model.safetensors", "adapter_model.bin")
ADAPTER_CONFIG, ADAPTER_EXTRAS = "adapter_config.json", "seqport_adapter.json"
_SETTINGS_FILES = ("config.json", ADAPTER_CONFIG, ADAPTER_EXTRAS, "generation_config.json")
_TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json")
_SENTENCEPIECE_FILES = ("spiece.model", "sentencepiece.bpe.model", "tokenizer.model", "source.spm", "target.spm")
_CHAT_FILES = ("chat_template.jinja", "chat_template.json", "preprocessor_config.json", "processor_config.json")
_VOCABULARY_FILES = ("vocab.txt", "vocab.json", "merges.txt", *_SENTENCEPIECE_FILES)
_SMALL_FILES = (*_SETTINGS_FILES, *_TOKENIZER_FILES, *_VOCABULARY_FILES, *_CHAT_FILES)
_CACHED_PATIENCE = 2  # seconds to wait for the hub when the cache can serve
_answers: ContextVar[dict[Any, Any] | None] = ContextVar("the hub's answers", default=None)


@contextmanager
def asking_once() -> Iterator[None]:
    """Inside, the hub is asked about each model once, and all its files are of one commit."""
    outer = _answers.set({} if _answers.get() is None else _answers.get())
    try:
        yield
    finally:
        _answers.reset(outer)


def model_folder(
    name_or_path: str | os.PathLike[str],
    *,
    weights: bool = True,
    cache_dir: str | os.PathLike[str] | None = None,
    revision: str | None = None,
    token: str | bool | None = None,
    local_files_only: bool = False,
    subfolder: str | None = None,
) -> Path:
    """A local folder as it is, or a hub model's snapshot: the cached one if the hub cannot be asked."""
    path = Path(name_or_path).expanduser()
    if path.is_file():
        raise UsageError(f"{path} is a file. Give the model's folder, the one that holds config.json.")
    if name_or_path and path.is_dir():
        return path / (subfolder or "")

    from huggingface_hub import constants, utils

    name, token = os.fspath(name_or_path), checked_token(token)
    try:
        utils.validate_repo_id(name)
    except ValueError:
        cure = "Give a model's folder, or a hub name such as google-t5/t5-small."
        raise UsageError(f"There is no folder '{name}'. {cure}") from None
    where: dict[str, Any] = {"cache_dir": cache_dir and Path(cache_dir).expanduser(), "revision": revision}
    inside = f"{subfolder.strip('/')}/" if subfolder else ""
    cached = _cached_snapshot(name, inside, where)
    has_weights = cached is not None and _has_weights(cached)
    usable = cached if has_weights or not weights else None
    problem = "downloads are turned off. Unset HF_HUB_OFFLINE and `local_files_only`, or give a local folder."
    if not (local_files_only or constants.HF_HUB_OFFLINE):
        try:
            listing = _remembered_listing(name, revision, token, patient=usable is None)
        except Exception as error:
            problem = _explain(error, revision)
        else:
            return _download(name, listing, inside, weights, weights or not has_weights, where | {"token": token})
    if usable is None:
        raise UsageError(f"'{name}' is not a folder or a cached model, and {problem}")
    logger.debug("Using the cached copy of %s.", name)
    return usable


def shown_name(name_or_path: str) -> str:
    """For other people. A folder's path may say who its owner is, so only its name is shown."""
    path = Path(name_or_path).expanduser()
    return path.resolve().name if path.is_dir() else name_or_path


def needed_files(available: Collection[str], *, weights: bool) -> list[str]:
    """Those of a repository's files that loading reads. Many hold the same weights in several formats."""
    large = _first_format(available, WEIGHT_FILES) + _first_format(available, _ADAPTER_WEIGHT_FILES)
    if not large and CTRANSLATE2_WEIGHTS in available:
        large = [CTRANSLATE2_WEIGHTS, *(name for name in _CTRANSLATE2_VOCABULARIES if name in available)]
    return [name for name in _SMALL_FILES if name in available] + (large if weights else [])


def is_model_file(name: str) -> bool:
    """Whether loading a model would read a file of this name in its folder."""
    formats = (*WEIGHT_FILES, *_ADAPTER_WEIGHT_FILES)
    patterns = (pattern for x in formats for pattern in (x, f"{x}.index.json", x.replace(".", "*-of-*.")))
    return name in _SMALL_FILES or any(fnmatchcase(name, pattern) for pattern in patterns)


def weight_files(names: Collection[str]) -> set[str]:
    """Those among these that loading takes the weights from."""
    return set(needed_files(names, weights=True)) - set(needed_files(names, weights=False))


def model_files(folder: Path) -> list[Path]:
    """Those that loading reads."""
    present = {path.name for path in folder.glob("*") if path.is_file()}
    return [folder / name for name in needed_files(present, weights=True)]


def checked_token(token: Token, argument: str = "token") -> Token:
    """An HTTP client would quote a token that no header can carry."""
    redaction.learn(token)
    if isinstance(token, str) and not re.fullmatch("[!-~]*", token):
        raise UsageError(f"`{argument}` holds a space, a line break or a character beyond ASCII. Copy it again.")
    return token


def _first_format(available: Collection[str], formats: tuple[str, ...]) -> list[str]:
    for whole in formats:
        if whole in available:
            return [whole]
        if (index := f"{whole}.index.json") in available:
            shard_pattern = whole.replace(".", "*-of-*.")
            return [index, *sorted(name for name in available if fnmatchcase(name, shard_pattern))]
    return []


def _remembered_listing(name: str, revision: str | None, token: str | bool | None, patient: bool) -> Any:
    """A failure is remembered too, for as long as the cache can serve."""
    answers, key = _answers.get(), (name, revision or "main", token)
    answers = {} if answers is None else answers
    if key not in answers or (patient and isinstance(answers[key], Exception)):
        try:
            answers[key] = _listing(name, revision, token, patient)
        except Exception as error:
            answers[key] = error
    if isinstance(answers[key], Exception):
        raise answers[key]
    return answers[key]


def _listing(name: str, revision: str | None, token: str | bool | None, patient: bool) -> Any:
    """One request with a time limit, because downloads retry for a long time. A busy hub is asked again if need be."""
    from huggingface_hub import HfApi, constants

    pauses = list(_RETRY_SECONDS) if patient else []
    timeout = constants.HF_HUB_ETAG_TIMEOUT if patient else min(constants.HF_HUB_ETAG_TIMEOUT, _CACHED_PATIENCE)
    while True:
        try:
            return HfApi().model_info(name, revision=revision, token=token, timeout=timeout)
        except Exception as error:
            if not pauses or _status(error) not in _PASSING_STATUSES:
                raise
            logger.warning("The hub answered %d for %s. Asking again.", _status(error), name)
            time.sleep(pauses.pop(0))


def _download(name: str, listing: Any, inside: str, weights: bool, moves_branch: bool, where: dict[str, Any]) -> Path:
    """Files are fetched by their commit, so that the cached branch moves only once they are all there."""
    from huggingface_hub import hf_hub_download

    paths = (file.rfilename for file in listing.siblings or ())
    available = {path.removeprefix(inside) for path in paths if path.startswith(inside)}
    if not (files := [inside + file for file in needed_files(available, weights=weights)]):
        raise UsageError(f"The hub repository {name}/{inside} has no config.json, tokenizer or weights.")
    try:
        for file in files:
            folder = Path(hf_hub_download(name, file, **where | {"revision": listing.sha})).parent
        if moves_branch and _cached_snapshot(name, inside, where) != folder:
            hf_hub_download(name, files[0], **where)
    except Exception as error:
        raise UsageError(f"{file} of '{name}' was not downloaded: {_explain(error, where['revision'])}") from error
    return folder


def _cached_snapshot(name: str, inside: str, where: dict[str, Any]) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    place = {"cache_dir": where["cache_dir"], "revision": where["revision"]}
    paths = (try_to_load_from_cache(name, inside + file, **place) for file in _SMALL_FILES)
    return next((Path(path).parent for path in paths if isinstance(path, str)), None)


def _has_weights(folder: Path) -> bool:
    formats = (*WEIGHT_FILES, *_ADAPTER_WEIGHT_FILES, CTRANSLATE2_WEIGHTS)
    files = _first_format({entry.name for entry in folder.iterdir()}, formats)
    if files and files[0].endswith(".index.json"):
        total = re.search(r"-of-(\d+)", files[-1])
        return total is not None and int(total[1]) == len(files) - 1
    return bool(files)


def _status(error: Exception) -> int | None:
    """The client wraps a refused file in an error about its cache."""
    response = getattr(error, "response", getattr(error.__cause__, "response", None))
    return getattr(response, "status_code", None)


def _explain(error: Exception, revision: str | None) -> str:
    """The cause and the cure of a failed download. An error that is not the network's is raised again."""
    from huggingface_hub import errors

    if isinstance(error, errors.RevisionNotFoundError):
        return f"the hub has no revision '{revision}' of it. Check `revision`."
    if isinstance(error, errors.GatedRepoError):
        return "it is gated. Accept its terms on the hub and give a token (`token` or HF_TOKEN)."
    status = _status(error)
    if status in (401, 403, 404):
        return (
            f"the hub does not offer it (HTTP {status}). "
            "Check the name; a private model needs a token (`token` or HF_TOKEN)."
        )
    if isinstance(error, OSError) and error.errno is not None:
        return f"it could not be stored ({error}). Free some space, or give another `cache_dir`."
    # Depending on its version the hub's client raises the errors of requests (all OSError) or of httpx.
    # A proxy's login page fails as JSON.
    if isinstance(error, OSError | json.JSONDecodeError) or type(error).__module__.startswith("httpx"):
        return (
            f"the hub could not be reached ({f'HTTP {status}' if status else type(error).__name__}). "
            "Check the network, set HF_ENDPOINT to a mirror, or give a local folder."
        )
    if isinstance(error, RuntimeError):  # The Xet client reports every failure so.
        return f"the transfer failed ({str(error)[:200]}). Try again with HF_HUB_DISABLE_XET=1."
    raise error
