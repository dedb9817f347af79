"""Writing a built-in model in CTranslate2's format, once its conversion is shown to compute the same."""

import importlib
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from seqport import ctranslate, files, hub
from seqport.backends import on_host
from seqport.errors import UsageError, explained
from seqport.models.builtin import BuiltinModel
from seqport.models.families import is_decoder_only
from seqport.tokenization import Tokenizer

_PROBE_TOKENS = 160  # T5 tells distances apart up to 128.
_TOLERANCE = 2e-3  # of a log-probability, in float32


def convert(model: BuiltinModel, tokenizer: Tokenizer, folder: Path, quantization: str) -> None:
    """The folder holds the model as `save_pretrained` wrote it. CTranslate2's weights take the place of those."""
    config = files.read_json(folder / "config.json")
    mark = {ctranslate.MARK: {"format_version": ctranslate.FORMAT_VERSION, "quantization": quantization}}
    converter, converted = _converter(folder, model, tokenizer), folder / "converted"
    refusal = f"CTranslate2 cannot run this {config['model_type']} model"
    if lacking := _lacking(model.config.to_dict()):
        raise UsageError(f"{refusal}, because {lacking}. Use the original model.")

    def write(quantization: str) -> None:
        with explained(refusal, "Use the original model."):
            converter.convert(str(converted), quantization=quantization, force=True)
        # CTranslate2 keeps its settings in a config.json too. One file serves both, so either library opens the folder.
        own = {name: value for name, value in files.read_json(converted / "config.json").items() if value is not None}
        # Without a start token of its own, it takes the first token of the prefix that it is given.
        files.write_json(converted / "config.json", config | own | mark | {"decoder_start_token": None})

    write("float32")
    with explained(refusal, "Use the original model."):
        gap = _largest_gap(model, ctranslate.model_class(config)(converted, config | mark, "cpu"))
    if not gap <= _TOLERANCE:
        raise UsageError(
            f"{refusal}: converted, its log-probabilities are off by {gap:.2g} even in float32, so its config.json "
            "has a setting that CTranslate2 does not follow. Use the original model."
        )
    if quantization != "float32":
        write(quantization)
    (folder / hub.WEIGHT_FILES[0]).unlink()
    for path in converted.iterdir():
        path.replace(folder / path.name)
    converted.rmdir()


def _lacking(config: dict[str, Any]) -> str:
    if config.get("encoder_attention_heads") != config.get("decoder_attention_heads"):
        return "its encoder_attention_heads and decoder_attention_heads differ"
    if config.get("num_heads") == 1 and config["d_kv"] != config["d_model"]:
        return "its num_heads is 1, and its d_kv is not its d_model"
    if config["model_type"] in ("llama", "qwen2"):
        usual = config["hidden_size"] // config["num_attention_heads"]
        return "" if config.get("head_dim") in (None, usual) else f"its head_dim is not {usual}"
    return ""


def _converter(folder: Path, model: BuiltinModel, tokenizer: Tokenizer) -> Any:
    transformers = importlib.import_module("transformers")
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()  # Its advice on the folder that it loads is of no use to the user.
    converter = importlib.import_module("ctranslate2.converters").TransformersConverter(str(folder))
    load_model = converter.load_model

    def with_its_norms_placed(*arguments: Any, **options: Any) -> Any:
        """The converter reads two settings that transformers has since dropped, and that old files may have wrong."""
        loaded = load_model(*arguments, **options)
        if (kind := loaded.config.model_type) in ("bart", "mbart", "pegasus"):
            loaded.config.normalize_before = kind != "bart"
            loaded.config.normalize_embedding = kind != "pegasus"
        loaded.config.decoder_start_token_id = model.generation_config.start_token
        return loaded

    converter.load_model = with_its_norms_placed
    converter.load_tokenizer = lambda *arguments, **options: _vocabulary(model, tokenizer)
    return converter


def _vocabulary(model: BuiltinModel, tokenizer: Tokenizer) -> SimpleNamespace:
    """What the converter asks of a tokenizer. CTranslate2 knows tokens by their spelling, so each id needs its own."""
    spellings = {place: token for token, place in tokenizer.get_vocab().items()}
    tokens = [spellings.get(place, f"<unused id {place}>") for place in range(model.config.vocab_size)]
    search = model.generation_config
    pad = tokens[max(0, search.pad_token_id or 0)]
    return SimpleNamespace(
        get_vocab=lambda: {token: place for place, token in enumerate(tokens)},
        convert_ids_to_tokens=tokens.__getitem__,
        pad_token=pad,
        bos_token=tokens[search.start_token],
        eos_token=tokens[search.end_tokens[0]] if search.end_tokens else pad,
        unk_token=tokenizer.unk_token if tokenizer.unk_token in tokens else pad,
    )


def _largest_gap(model: BuiltinModel, converted: ctranslate.ExportedModel) -> float:
    """Between the two models' log-probabilities of some tokens. The converter passes over settings that it lacks."""
    length = min(_PROBE_TOKENS, (converted.max_positions or 2 * _PROBE_TOKENS) // 2)
    source, target = np.random.default_rng(0).integers(model.config.vocab_size, size=(2, length))
    target[0] = model.generation_config.start_token
    backend = model.backend
    with backend.no_grad():
        if is_decoder_only(model.config.to_dict()):
            logits = model(np.hstack([source, target])[None]).logits[0, length:]
        else:
            logits = model(source[None], np.ones((1, length)), target[None]).logits[0]
        expected = on_host(backend.log_softmax(logits))[np.arange(length - 1), target[1:]]
    return float(np.abs(expected - converted.log_probabilities(source.tolist(), target.tolist())).max())
