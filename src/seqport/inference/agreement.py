"""Making a model and its tokenizer agree on the tokens that pad, start and end a summary, and on their number."""

import logging
from collections.abc import Iterable
from typing import Any

import numpy as np

from seqport.errors import UsageError
from seqport.generation import GenerationConfig
from seqport.models.protocol import OptionalMembers, is_decoder_only
from seqport.tokenization.decoding import is_bert

logger = logging.getLogger(__name__)


def reconcile(model: Any, tokenizer: Any) -> None:
    """The tokenizer makes the labels, so where the two disagree it is right."""
    members = OptionalMembers.of(model)
    config, generation = members.config, members.generation_config
    if config is None or not isinstance(generation, GenerationConfig) or not hasattr(tokenizer, "eos_token_id"):
        return
    end = tokenizer.sep_token_id if is_bert(tokenizer) else tokenizer.eos_token_id
    if _is_in_table(end, config) and end not in generation.end_tokens:
        logger.warning(
            "The model's eos_token_id is %s, but its tokenizer ends a text with %s (%d). Summaries will end there.",
            *(generation.eos_token_id, tokenizer.convert_ids_to_tokens(end), end),
        )
        # The model may have learnt its own end too, unless that is a word of this tokenizer's.
        marks = [old for old in generation.end_tokens if str(tokenizer.convert_ids_to_tokens(old))[0] in "[<"]
        config.eos_token_id = end
        generation.eos_token_id = [end, *marks] if marks else end
        generation.forced_eos_token_id = None if generation.forced_eos_token_id is None else end
    pad = None if is_decoder_only(model) else tokenizer.pad_token_id  # only a decoder's start may depend on it
    if _is_in_table(pad, config) and pad != generation.pad_token_id:
        logger.warning("The model's pad_token_id is %s. Using its tokenizer's, %d.", generation.pad_token_id, pad)
        config.pad_token_id = generation.pad_token_id = pad
    if is_multilingual(tokenizer) and _language_setting(tokenizer, generation) is None:
        set_language(model, tokenizer)


def is_multilingual(tokenizer: Any) -> bool:
    return type(tokenizer).__name__.startswith("MBart")


def token_id(tokenizer: Any, argument: str, token: str) -> int:
    if (found := tokenizer.convert_tokens_to_ids(token)) in (None, tokenizer.unk_token_id):
        languages = ", ".join(name for name in tokenizer.all_special_tokens if name[2:3] == "_")
        raise UsageError(f"`{argument}={token!r}` is not in the vocabulary. Choose from: {languages or 'its words'}.")
    return int(found)


def choose_language(tokenizer: Any, lang: str | None) -> None:
    """Have an mBART tokenizer tag both sides with this language or, without one, as it was saved to."""
    if not is_multilingual(tokenizer):
        if lang:
            logger.warning("`lang` is for mBART, and changes nothing for this model.")
    elif lang or tokenizer.tgt_lang is None:
        if not lang:
            lang = tokenizer.src_lang
            logger.warning("mBART has not been told a language, and takes it for %s. Name it with `lang`.", lang)
        token_id(tokenizer, "lang", str(lang))
        tokenizer.src_lang = tokenizer.tgt_lang = lang
        tokenizer.init_kwargs |= {"src_lang": lang, "tgt_lang": lang}  # which is what gets saved


def set_language(model: Any, tokenizer: Any) -> None:
    """Begin each summary as the tokenizer's labels teach mBART to: with the code of their language."""
    code = tokenizer.convert_tokens_to_ids(tokenizer.tgt_lang or tokenizer.src_lang)
    start = tokenizer.eos_token_id if _is_mbart_50(tokenizer) else code
    model.config.decoder_start_token_id = model.generation_config.decoder_start_token_id = start
    if _is_mbart_50(tokenizer):
        model.generation_config.forced_bos_token_id = code


def lacks_tokens(model: Any, tokenizer: Any) -> bool:
    size = getattr(OptionalMembers.of(model).config, "vocab_size", None)
    return size is not None and hasattr(tokenizer, "__len__") and len(tokenizer) > size


def grow_for(model: Any, tokenizer: Any, largest_ids: Iterable[int]) -> None:
    """Only if the data needs it: bart-large-cnn has always lacked its tokenizer's <mask>, and must stay as it is."""
    members = OptionalMembers.of(model)
    if members.resize_token_embeddings and lacks_tokens(model, tokenizer):
        size = members.config.vocab_size
        if any(largest >= size for largest in largest_ids):
            logger.warning("The data has tokens that the model lacks. It grows from %d to %d.", size, len(tokenizer))
            members.resize_token_embeddings(len(tokenizer))


def readable(input_ids: np.ndarray, model: Any, tokenizer: Any) -> np.ndarray:
    """With the unknown token in place of any that only the tokenizer has."""
    size = getattr(OptionalMembers.of(model).config, "vocab_size", np.inf)
    if input_ids.max(initial=0) < size or not lacks_tokens(model, tokenizer) or tokenizer.unk_token_id is None:
        return input_ids
    logger.warning("The model has no embedding for %s.", tokenizer.convert_ids_to_tokens(int(input_ids.max())))
    return np.where(input_ids < size, input_ids, tokenizer.unk_token_id)


def _is_in_table(token: int | None, config: Any) -> bool:
    return token is not None and token < getattr(config, "vocab_size", np.inf)


def _is_mbart_50(tokenizer: Any) -> bool:
    """It puts the language before a text, where the first mBART puts it after."""
    return type(tokenizer).__name__.startswith("MBart50")


def _language_setting(tokenizer: Any, generation: GenerationConfig) -> int | None:
    if _is_mbart_50(tokenizer):
        return generation.forced_bos_token_id
    # The wrapper of a library's model has filled an unset start with <s>.
    return None if generation.decoder_start_token_id == generation.bos_token_id else generation.decoder_start_token_id
