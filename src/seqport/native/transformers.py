"""The models of transformers, on torch: those with an encoder, those without, and those that see images."""

import functools
import itertools
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from seqport import hub
from seqport.backends import Backend, Tensor, on_host
from seqport.collators.seq2seq import padded, padded_on_the_left
from seqport.errors import UsageError, explained
from seqport.files import write_json
from seqport.generation import continuing
from seqport.generation.config import FILE, SETTINGS, GenerationConfig, settings_of
from seqport.models.batch_rows import label_lengths, prompts_and_targets, prompts_of
from seqport.models.config import task_settings
from seqport.models.dropout import Dropout
from seqport.models.families import sees_images
from seqport.models.layers import Linear
from seqport.models.protocol import Batch
from seqport.native.pretrained import PreTrainedWrapper
from seqport.native.wrapper import padded_after_the_end


class TransformersModel(PreTrainedWrapper):
    library = "transformers"
    has_autocast = True

    @property
    def place(self) -> Any:
        return self.backend.asarray(np.zeros(1)).device

    def gradient_checkpointing_enable(self) -> None:
        if not self.wrapped.supports_gradient_checkpointing:
            raise UsageError(f"{type(self.wrapped).__name__} has no gradient checkpointing. Turn it off.")
        self.wrapped.gradient_checkpointing_enable({"use_reentrant": False})  # the other form needs `backward`

    def named_layers(self) -> list[str]:
        """None if a pass may skip some, as with LayerDrop or with an image that only some rows have."""
        config, kinds = self.config.to_dict(), self.wrapped._no_split_modules or ()
        if sees_images(config) or any(rate for name, rate in config.items() if name.endswith("layerdrop")):
            return []
        found = {name: x for name, x in self.wrapped.named_modules() if type(x).__name__ in kinds}
        layers = {name: x for name, x in found.items() if re.fullmatch(r"\D*\.\d+", name)}
        for name, layer in layers.items():
            layer.forward = functools.partial(self._in_layer, name, layer)
        return list(layers)

    def _in_layer(self, name: str, layer: Any, hidden_states: Tensor, *arguments: Any, **options: Any) -> Any:
        """The backend sees only the hidden states. T5's layers also pass on a bias, whose gradient comes later."""
        others = []

        def run(x: Tensor) -> Tensor:
            output = type(layer).forward(layer, x, *arguments, **options)
            others.append(output[1:] if isinstance(output, tuple) else None)
            return output[0] if isinstance(output, tuple) else output

        first = self.backend.in_layer(name, run, hidden_states)
        return first if others[0] is None else (first, *others[0])

    def logits(self, inputs: Mapping[str, Tensor]) -> Tensor:
        forward = self.backend.compiled(type(self.wrapped).__call__)
        return forward(self.wrapped, **inputs, use_cache=False, return_dict=True).logits

    def running(self) -> AbstractContextManager[Any]:
        dtype = self.backend.compute_dtype
        return nullcontext() if dtype == "float32" else torch.autocast(self.place.type, getattr(torch, dtype))


class ImageInputs:
    def __init__(self, config: Any, folder: Callable[[], Path]) -> None:
        self._config = config
        self._folder = folder

    @functools.cached_property
    def processor(self) -> Any:
        """With the `image_options` that the model was given or saved with."""
        with explained("The model's image processor cannot be opened", "Check its files, and what it needs installed."):
            processor = transformers.AutoProcessor.from_pretrained(str(self._folder()))
        if not (options := json.loads(task_settings(self._config).get("image_options") or "{}")):
            return processor
        own = processor.image_processor.to_dict()
        if unknown := [name for name in options if name not in own]:
            raise UsageError(f"`image_options` has {unknown[0]!r}, but the processor has only: {', '.join(own)}.")
        with explained("The image processor refuses `image_options`", "Compare them with preprocessor_config.json."):
            processor.image_processor = type(processor.image_processor).from_dict(own | options)
        return processor

    def inputs(self, ids: np.ndarray, paths: Sequence[str]) -> dict[str, np.ndarray]:
        """A batch of one row. Only the stretch of placeholders goes to the processor, so a text can add no image."""
        from seqport.data.images import opened

        tokenizer = self.processor.tokenizer
        places = np.flatnonzero(ids == tokenizer.convert_tokens_to_ids(str(self.processor.image_token)))[: len(paths)]
        if len(places) != len(paths):
            raise UsageError(f"A row has {len(paths)} images but {len(places)} places for them. Use a ChatTokenizer.")
        before, stretch, after = np.split(ids, [places[0], places[-1] + 1])
        given = {"text": [tokenizer.decode(stretch.tolist())], "images": [list(map(opened, paths))]}
        made = self.processor(**given, add_special_tokens=False, return_tensors="pt")
        shape = made["input_ids"].shape
        found = {
            name: np.pad(on_host(x), [(0, 0), (len(before), len(after))]) if x.shape == shape else on_host(x)
            for name, x in made.items()
        }
        found["input_ids"] = np.concatenate([before, on_host(made["input_ids"])[0], after])[None]
        return found | {"attention_mask": np.ones_like(found["input_ids"])}


class ChatModel(TransformersModel):
    has_encoder = False
    max_positions = None

    def __init__(self, wrapped: Any, backend: Backend) -> None:
        super().__init__(wrapped, backend)
        self.generation_config = self.generation_config.updated(decoder_start_token_id=None)
        self.generation_config = continuing.with_token_ids(self.generation_config)
        self.hub_options: Mapping[str, Any] = {}
        self._images = ImageInputs(
            self.config, lambda: hub.model_folder(self.name_or_path, weights=False, **self.hub_options)
        )

    @classmethod
    def load(cls, name_or_path: str, backend: Backend, *arguments: Any, **options: Any) -> Any:
        model: Any = super().load(name_or_path, backend, *arguments, **options)
        model.hub_options = {name: value for name, value in options.items() if name in hub.OPTIONS}
        return model

    @classmethod
    def auto_class(cls, config: Mapping[str, Any]) -> Any:
        return transformers.AutoModelForImageTextToText if sees_images(config) else transformers.AutoModelForCausalLM

    def target_logits(self, batch: Batch, dropout: Dropout | None = None) -> tuple[Tensor, np.ndarray]:
        labels = on_host(batch["labels"])
        lengths = label_lengths(labels)
        sources = prompts_and_targets(batch, lengths, self.generation_config)
        rows = [np.append(prompt, target) for prompt, *targets in sources for target in targets]
        images = [own for own in _images_of(batch, len(sources)) for _ in sources[0][1:]]
        self._set_mode(training=dropout is not None)
        found: dict[int, Any] = {}
        for places, inputs in self._batches(rows, images, padded):
            ends = inputs["attention_mask"].sum(1) - inputs["input_ids"].shape[1]  # counted from the right
            firsts = ends - lengths[places]
            kept = {"logits_to_keep": int(-firsts.min())} if "logits_to_keep" in self._inputs else {}
            with self.running():
                logits = self.logits(self._tensors(inputs) | kept)
            found |= {n: x[a : b or None] for n, x, a, b in zip(places, logits, firsts, ends, strict=True)}
        counted = np.arange(labels.shape[1]) < lengths[:, None]
        return torch.cat([found[n] for n in range(len(rows))]), labels[counted]

    def generate(self, *arguments: Any, **options: Any) -> Any:
        return self.wrapped.generate(*arguments, **options)

    def generate_summaries(
        self, input_ids: Any, attention_mask: Any = None, *, seed: int | None = None, **settings: Any
    ) -> np.ndarray:
        """A start token in place of the prompt, and then the summary."""
        images = _images_of({"images": settings.pop("images", None)}, len(input_ids))
        chosen = settings.pop("generation_config", None) or GenerationConfig()
        config = self.generation_config.updated(**settings_of(chosen)).updated(**settings)
        search = config.in_full() | {"max_length": None, "max_new_tokens": config.longest - 1}
        search |= {"min_length": None, "min_new_tokens": max(0, config.shortest - 1)}
        search |= {"return_dict_in_generate": False, "output_scores": False}
        self._set_mode(training=False)
        found: dict[int, Any] = {}
        for places, inputs in self._batches(prompts_of(input_ids, attention_mask, config), images, padded_on_the_left):
            if config.do_sample and seed is not None:
                self.backend.seed(seed % 2**31)
            with self.backend.no_grad(), self.running():
                new = on_host(self.wrapped.generate(**self._tensors(inputs), **search))[:, len(inputs["input_ids"].T) :]
            found.update(zip(places, np.split(new, len(places)), strict=True))
        rows = [np.append(config.start_token, row) for n in range(len(found)) for row in found[n]]
        return padded_after_the_end(padded(rows, max(map(len, rows)), config.pad_token_id or 0), config)

    def save_weights(self, folder: Path) -> dict[str, Any]:
        others = {name: x for name, x in super().save_weights(folder).items() if name not in SETTINGS}
        if sees_images(self.config.to_dict()):
            self._images.processor.save_pretrained(str(folder))
        return others | continuing.as_saved(self.generation_config)

    # What adapters need of their base

    @property
    def tensors(self) -> dict[str, Tensor]:
        return dict(self.wrapped.named_parameters())

    @functools.cached_property
    def linears(self) -> dict[str, Linear]:
        """Those of the language model, so an adapter leaves a vision tower as it is."""
        inside = set(self.wrapped.get_decoder().modules()) - {self.wrapped.get_output_embeddings()}
        linears = {}
        for name, layer in self.wrapped.named_modules():
            if isinstance(layer, torch.nn.Linear) and layer in inside and not _is_of_the_vision_tower(name):
                linears[name] = Linear(name, layer.weight, layer.bias)
                layer.register_forward_hook(functools.partial(_adapted, linears[name]))
        return linears

    def save_generation_config(self, folder: Path) -> None:
        write_json(folder / FILE, continuing.as_saved(self.generation_config))

    def _batches(
        self, rows: Sequence[np.ndarray], images: Sequence[Sequence[str]], pad: Callable[..., np.ndarray]
    ) -> Iterator[tuple[list[int], dict[str, np.ndarray]]]:
        """Processors pad images in ways that can change a result, so a row that has any runs alone."""
        if plain := [n for n, own in enumerate(images) if not len(own)]:
            width = max(len(rows[n]) for n in plain)
            ids = pad([rows[n] for n in plain], width, self.generation_config.pad_token_id or 0)
            yield plain, {"input_ids": ids, "attention_mask": pad([np.ones(len(rows[n])) for n in plain], width, 0)}
        for n in itertools.filterfalse(plain.__contains__, range(len(rows))):
            yield [n], self._images.inputs(rows[n], images[n])

    def _tensors(self, inputs: Mapping[str, np.ndarray]) -> dict[str, Any]:
        return {name: self.tensor(array) for name, array in inputs.items()}


class _Dropping:
    """As much of a `Context` as an adapter uses."""

    def __init__(self, training: bool) -> None:
        self._training = training

    def drop(self, x: Tensor, rate: float, site: str, part: str = "") -> Tensor:
        return torch.nn.functional.dropout(x, rate) if self._training and rate else x


def _adapted(linear: Linear, layer: Any, inputs: tuple[Tensor, ...], y: Tensor) -> Tensor:
    if linear.adapter is None:
        return y
    context: Any = _Dropping(layer.training)
    return linear.adapter(inputs[0].flatten(0, -2), y.flatten(0, -2), context).reshape(y.shape)


def _is_of_the_vision_tower(name: str) -> bool:
    """Some releases of transformers give the whole model as its decoder."""
    return any(part in name for part in ("vision", "visual", "connector", "multi_modal"))


def _images_of(batch: Batch, rows: int) -> Sequence[Sequence[str]]:
    return [()] * rows if batch.get("images") is None else batch["images"]


MODEL = TransformersModel
