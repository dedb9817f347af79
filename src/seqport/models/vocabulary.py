"""Give a model the characters and words that it lacks for a corpus. Works on files, with no framework."""

import itertools
import os
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from seqport import seeding
from seqport.errors import UsageError
from seqport.files import read_json, write_json
from seqport.hub import model_folder
from seqport.models.parameters import TOKEN_TABLES
from seqport.record import new_model_folder
from seqport.tokenization import AutoTokenizer
from seqport.tokenization.extension import extend_tokenizer
from seqport.weights import read_weights, write_safetensors

_BIASES = ("final_logits_bias", "lm_head.bias")
_DONORS_PER_ROW = 32
_TEXTS_MEASURED = 1000


@dataclass(frozen=True)
class VocabularyExtension:
    """What was added. The shares of unknown tokens are measured on the corpus's first thousand texts."""

    characters: tuple[str, ...]
    words: tuple[str, ...]
    old_size: int
    new_size: int
    unknown_share_before: float
    unknown_share_after: float


def extend_vocabulary(
    model_name_or_path: str | os.PathLike[str],
    texts: Iterable[str],
    output_dir: str | os.PathLike[str],
    *,
    min_count: int = 2,
    max_characters: int = 8000,
    max_words: int = 2000,
    seed: int = 42,
    cache_dir: str | os.PathLike[str] | None = None,
    revision: str | None = None,
    token: str | bool | None = None,
) -> VocabularyExtension:
    """Save to `output_dir` a copy of the model that knows the frequent characters and words of `texts`.

    Text that the old vocabulary covered keeps its ids. The new rows still have to be learned by fine-tuning.
    """
    limits = {"min_count": min_count, "max_characters": max_characters, "max_words": max_words}
    for name, value in limits.items():
        if value < 0:
            raise UsageError(f"`{name}` is {value}. Give zero or more.")
    if isinstance(texts, str):
        raise UsageError("`texts` is one string. Give a list of texts.")
    texts = iter(texts)
    sample = list(itertools.islice(texts, _TEXTS_MEASURED))
    if not sample:
        raise UsageError("The corpus is empty. Give the texts and summaries that the model will be tuned on.")

    with new_model_folder(Path(output_dir)) as target:
        source = model_folder(model_name_or_path, cache_dir=cache_dir, revision=revision, token=token)
        config = read_json(source / "config.json")
        weights = read_weights(source)
        tokenizer = AutoTokenizer.from_pretrained(source)
        new = extend_tokenizer(tokenizer, itertools.chain(sample, texts), target, **limits)
        size = new.first_id + len(new.characters) + len(new.words)
        if size == new.first_id:
            raise UsageError(
                f"There is nothing to add: the vocabulary lacks no character that occurs {min_count} times "
                "or more, or the limits allow none. Use the model as it is, or lower `min_count`."
            )

        # Late ids are the rarer tokens. Rows made from frequent ones would outbid them in the old language.
        donors = np.setdiff1d(np.arange(new.first_id // 2, new.first_id), tokenizer.all_special_ids)
        grown = _grow_weights(weights, new.first_id, size, donors, seed)
        write_safetensors(target / "model.safetensors", grown)
        config["vocab_size"] = next(len(array) for name, array in grown.items() if name.endswith(TOKEN_TABLES))
        write_json(target / "config.json", config)
        if (source / "generation_config.json").exists():
            shutil.copyfile(source / "generation_config.json", target / "generation_config.json")
        return VocabularyExtension(
            characters=tuple(new.characters),
            words=tuple(new.words),
            old_size=new.first_id,
            new_size=size,
            unknown_share_before=_unknown_share(tokenizer, sample),
            unknown_share_after=_unknown_share(AutoTokenizer.from_pretrained(target), sample),
        )


def _grow_weights(
    weights: Mapping[str, np.ndarray], first_id: int, size: int, donors: np.ndarray, seed: int
) -> dict[str, np.ndarray]:
    if not any(name.endswith(TOKEN_TABLES) for name in weights):
        raise UsageError(
            f"The weights have no token embedding ({' or '.join(TOKEN_TABLES)}). Give a T5, Pegasus or BART model."
        )
    grown = dict(weights)
    for name, array in grown.items():
        if name.endswith(TOKEN_TABLES):
            grown[name] = _grow_table(array, first_id, size, donors, seed)
        elif name.endswith(_BIASES):
            column = _grow_table(array.reshape(-1, 1), first_id, size, donors, seed)
            grown[name] = column.reshape(*array.shape[:-1], -1)
    return grown


def _grow_table(table: np.ndarray, first_id: int, size: int, donors: np.ndarray, seed: int) -> np.ndarray:
    """Each new row is the donors' mean plus a random signed sum of some donors' deviations from it.

    Such rows differ from each other as real ones do, with the same covariance, so the model can copy a new
    token from its source before any training. The same sums are taken in every table: tied tables stay
    equal, and an untied head stays matched with its embedding.
    """
    # A table may be longer than its tokenizer (T5), whose spare rows are reused, or shorter (BART-CNN).
    kept = min(first_id, len(table))
    pool = table[donors[donors < len(table)]].astype(np.float32)
    if not len(pool):
        raise UsageError(
            f"The tokenizer has {first_id} tokens but the embedding has {len(table)} rows. "
            "Put the model's own tokenizer in its folder."
        )
    mean = pool.mean(axis=0)
    bits = seeding.generator(seed, "new token rows").bit_generator.random_raw((_DONORS_PER_ROW, size - kept))
    choices = (bits >> 1) % len(pool)
    signs = np.where(bits & 1, 1, -1).astype(np.float32)
    deviations = sum(sign[:, None] * (pool[choice] - mean) for choice, sign in zip(choices, signs, strict=True))
    rows = mean + deviations / _DONORS_PER_ROW**0.5
    return np.concatenate([table[:kept], rows.astype(table.dtype), table[size:]])


def _unknown_share(tokenizer: Any, texts: list[str]) -> float:
    rows = tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]
    return sum(row.count(tokenizer.unk_token_id) for row in rows) / max(sum(map(len, rows)), 1)
