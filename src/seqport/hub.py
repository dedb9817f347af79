"""Turn a model's name or path into a local folder, downloading only the files that are needed."""

import json
import logging
import os
from collections.abc import Collection
from fnmatch import fnmatchcase
from pathlib import Path

from seqport.errors import UsageError

logger = logging.getLogger(__name__)

# In order of preference. Each may be sharded, with an index named `<file>.index.json`.
WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin", "model_state.pdparams")

_ADAPTER_WEIGHT_FILES = ("adapter_model.safetensors", "adapter_model.bin")
_SETTINGS_FILES = ("config.json", "adapter_config.json", "seqport_adapter.json", "generation_config.json")
_TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json")
_SENTENCEPIECE_FILES = ("spiece.model", "sentencepiece.bpe.model", "tokenizer.model", "source.spm", "target.spm")
_SMALL_FILES = (*_SETTINGS_FILES, *_TOKENIZER_FILES, "vocab.txt", "vocab.json", "merges.txt", *_SENTENCEPIECE_FILES)


def model_folder(
    name_or_path: str | os.PathLike[str],
    *,
    weights: bool = True,
    cache_dir: str | os.PathLike[str] | None = None,
    revision: str | None = None,
    token: str | bool | None = None,
    local_files_only: bool = False,
) -> Path:
    """A local folder as it is, or a hub model's snapshot: the cached one if the hub cannot be asked."""
    path = Path(name_or_path).expanduser()
    if path.is_file():
        raise UsageError(f"{path} is a file. Give the model's folder, the one that holds config.json.")
    if name_or_path and path.is_dir():
        return path

    from huggingface_hub import constants, utils

    name = os.fspath(name_or_path)
    try:
        utils.validate_repo_id(name)
    except ValueError:
        cure = "Give a model's folder, or a hub name such as google-t5/t5-small."
        raise UsageError(f"There is no folder '{name}'. {cure}") from None
    cache = None if cache_dir is None else Path(cache_dir).expanduser()
    problem = "downloads are turned off. Unset HF_HUB_OFFLINE and `local_files_only`, or give a local folder."
    if not (local_files_only or constants.HF_HUB_OFFLINE):
        try:
            return _download(name, weights, cache, revision, token)
        except Exception as error:
            problem = _explain(error, revision)
    if (folder := _cached_snapshot(name, weights, cache, revision)) is None:
        raise UsageError(f"'{name}' is not a folder or a cached model, and {problem}")
    logger.debug("Using the cached copy of %s.", name)
    return folder


def needed_files(available: Collection[str], *, weights: bool) -> list[str]:
    """Those of a repository's files that loading reads. Many hold the same weights in several formats."""
    large = _first_format(available, WEIGHT_FILES) + _first_format(available, _ADAPTER_WEIGHT_FILES)
    return [name for name in _SMALL_FILES if name in available] + (large if weights else [])


def _first_format(available: Collection[str], formats: tuple[str, ...]) -> list[str]:
    for whole in formats:
        if whole in available:
            return [whole]
        if (index := f"{whole}.index.json") in available:
            shard_pattern = whole.replace(".", "*-of-*.")
            return [index, *sorted(name for name in available if fnmatchcase(name, shard_pattern))]
    return []


def _download(name: str, weights: bool, cache: Path | None, revision: str | None, token: str | bool | None) -> Path:
    from huggingface_hub import HfApi, constants, hf_hub_download

    # One request with a time limit comes first, because downloads retry for a long time.
    info = HfApi().model_info(name, revision=revision, token=token, timeout=constants.HF_HUB_ETAG_TIMEOUT)
    files = needed_files({file.rfilename for file in info.siblings or ()}, weights=weights)
    if not files:
        raise UsageError(f"The hub repository {name} has no config.json, tokenizer or weights.")
    cached = _cached_snapshot(name, False, cache, revision)
    if cached and cached.name == info.sha and all((cached / file).is_file() for file in files):
        return cached
    paths = [hf_hub_download(name, file, cache_dir=cache, revision=revision, token=token) for file in files]
    return Path(paths[0]).parent


def _cached_snapshot(name: str, weights: bool, cache: Path | None, revision: str | None) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    for file in _SMALL_FILES:
        path = try_to_load_from_cache(name, file, cache_dir=cache, revision=revision)
        if isinstance(path, str):
            folder = Path(path).parent
            present = {entry.name for entry in folder.iterdir()}
            has_weights = _first_format(present, WEIGHT_FILES + _ADAPTER_WEIGHT_FILES)
            return folder if has_weights or not weights else None
    return None


def _explain(error: Exception, revision: str | None) -> str:
    """The cause and the cure of a failed download. An error that is not the network's is raised again."""
    from huggingface_hub import errors

    if isinstance(error, errors.RevisionNotFoundError):
        return f"the hub has no revision '{revision}' of it. Check `revision`."
    if isinstance(error, errors.GatedRepoError):
        return "it is gated. Accept its terms on the hub and give a token (`token` or HF_TOKEN)."
    status = getattr(getattr(error, "response", None), "status_code", None)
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
    raise error
