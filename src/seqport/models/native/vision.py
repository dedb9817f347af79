"""A row's images as a vision-language model takes them, by its own processor."""

import functools
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import transformers

from seqport.backends import on_host
from seqport.errors import UsageError, explained
from seqport.models.config import task_settings


class Sight:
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
