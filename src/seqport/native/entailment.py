"""A classifier of entailment as the judge, such as facebook/bart-large-mnli. It runs through transformers, on torch."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from seqport import hub, identity
from seqport.backends import Backend, memory
from seqport.data.legibility import Literacy
from seqport.errors import NotFiniteError, UsageError, explained
from seqport.inference import batches

_SPECIAL_TOKENS = 8  # at most, around a pair of texts


class Classifier:
    asked = ("entailment",)

    def __init__(
        self, folder: Path, backend: Backend, batch_size: int, passage_length: int = 384, threshold: float = 0.5
    ) -> None:
        self._folder, self._backend, self._batch_size = folder, backend, batch_size
        self.threshold = threshold
        with explained(f"The judge in {folder} does not load", "Download it again, or name another."):
            # A special token's spelling in a text stays text.
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(folder, split_special_tokens=True)
            self._model = transformers.AutoModelForSequenceClassification.from_pretrained(folder).float().eval()
        self._device = backend.asarray(np.zeros(1)).device
        self._model.to(self._device)
        config = self._model.config
        self._entailed = _label_of_entailment(config.id2label)
        self.can_read = Literacy(self._tokenizer, config.model_type).can_read
        room = min(self._tokenizer.model_max_length, getattr(config, "max_position_embeddings", 512)) - _SPECIAL_TOKENS
        self.sentence_length = min(120, room // 3)
        self.passage_length = min(passage_length, room - self.sentence_length)

    @functools.cached_property
    def digest(self) -> str:
        return identity.digest({path.name: identity.of_file(path) for path in hub.model_files(self._folder)})

    def count(self, text: str) -> int:
        return len(self._tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])

    def prompt(self, passage: str, sentence: str) -> tuple[str, str]:
        return passage.strip(), sentence.strip()

    def probabilities(self, prompts: Sequence[Any]) -> np.ndarray:
        found = np.zeros(len(prompts))
        lengths = np.array([len(passage) + len(sentence) for passage, sentence in prompts])
        for places in batches.longest_first(lengths, self._batch_size):
            passages, sentences = map(list, zip(*(prompts[place] for place in places), strict=True))
            batch = self._tokenizer(passages, sentences, padding=True, return_tensors="pt").to(self._device)
            with self._backend.turn, torch.inference_mode(), memory.advising(self._backend, "Lower `batch_size`."):
                found[places] = self._model(**batch).logits.softmax(-1)[:, self._entailed].tolist()
        if not np.isfinite(found).all():
            raise NotFiniteError.of("The judge's output", "float32")
        return found


def _label_of_entailment(labels: Mapping[int, str]) -> int:
    if len(found := [place for place, label in labels.items() if label.lower().startswith("entail")]) != 1:
        raise UsageError(
            f"A classifier can judge only if one of its labels is entailment. It has {[*labels.values()]}."
        )
    return found[0]
