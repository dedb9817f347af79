"""A model that is asked whether a passage supports a sentence."""

import functools
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from seqport.backends import IGNORED_LABEL
from seqport.collators import DataCollatorForSeq2Seq
from seqport.errors import NotFiniteError, UsageError
from seqport.faithfulness.presets import Question
from seqport.inference import batches, inputs
from seqport.models.protocol import OptionalMembers

LONGEST_SENTENCE = 128  # tokens. A longer one is judged in pieces.
_SEAMS = 4  # tokens that may appear where the prompt's parts meet
_FIELD = re.compile(r"\{(passage|sentence)\}")


class Judge:
    def __init__(self, model: Any, tokenizer: Any, question: Question, batch_size: int) -> None:
        self.model = model
        self.question = question
        self._tokenizer = tokenizer
        self._batch_size = batch_size
        self._answers = [self._token_of(answer) for answer in question.answers]
        if len(set(self._answers)) < 2:
            raise UsageError(f"The judge's answers {question.answers!r} are one token. Give two different ones.")
        spellings = sorted({*tokenizer.all_special_tokens, *tokenizer.get_added_vocab()}, key=len, reverse=True)
        self._special = re.compile("|".join(re.escape(token) for token in spellings if token[0] in "<[") or "(?!)")
        self._is_unknown = functools.cache(lambda character: tokenizer.unk_token_id in self._ids(character))

        positions = inputs.positions(inputs.config_of(model), "encoder") or 10**9
        room = positions - len(tokenizer(self.prompt("", ""))["input_ids"]) - _SEAMS
        self.sentence_length = min(LONGEST_SENTENCE, room // 3)
        self.passage_length = min(question.passage_length, room - self.sentence_length)
        if self.sentence_length < 2:
            raise UsageError(f"The prompt leaves no room for text in the judge's {positions} positions. Shorten it.")

    def prompt(self, passage: str, sentence: str) -> str:
        texts = {"passage": passage, "sentence": sentence}
        return _FIELD.sub(lambda field: self._as_text(texts[field[1]].strip()), self.question.prompt)

    def count(self, text: str) -> int:
        return len(self._ids(self._as_text(text)))

    def unknown_share(self, text: str) -> float:
        """Of the letters and digits. Counting tokens would hide them, for a whole unknown run is one token."""
        counts = Counter(filter(str.isalnum, text))
        return sum(n for character, n in counts.items() if self._is_unknown(character)) / max(1, counts.total())

    def probabilities(self, prompts: Sequence[str]) -> np.ndarray:
        """Of the first answer against the second."""
        rows = self._tokenizer(list(prompts), verbose=False)["input_ids"]
        margins = np.zeros(len(rows))
        for places in batches.longest_first(np.array(list(map(len, rows))), self._batch_size):
            logits = self._first_logits([rows[place] for place in places])
            margins[places] = logits[:, 0] - logits[:, 1]
        if not np.isfinite(margins).all():
            raise NotFiniteError.of("The judge's output", self.model.backend.compute_dtype)
        return np.exp(-np.logaddexp(0, -margins))

    def _first_logits(self, rows: Sequence[list[int]]) -> np.ndarray:
        """[rows, 2]: those of the answers, as the first token that the model is free to choose."""
        backend, config = self.model.backend, OptionalMembers.of(self.model).generation_config
        start = [token for token in (config.start_token, config.forced_bos_token_id) if token is not None]
        batch = DataCollatorForSeq2Seq(self._tokenizer)([{"input_ids": row} for row in rows])
        batch["decoder_input_ids"] = np.tile(start, (len(rows), 1))
        batch["labels"] = np.tile([*[IGNORED_LABEL] * (len(start) - 1), self._answers[0]], (len(rows), 1))
        with backend.no_grad():
            logits, labels = self.model.target_logits(batches.filled(batch, self._batch_size, backend))
            answers = backend.take(logits, np.array(self._answers), axis=1)
        return backend.to_numpy(answers)[labels != IGNORED_LABEL]

    def _as_text(self, text: str) -> str:
        """A space breaks a special token's spelling, or a source could end itself and supply the sentence."""
        return self._special.sub(lambda token: f"{token[0][0]} {token[0][1:]}", text)

    def _ids(self, text: str) -> list[int]:
        return list(self._tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])

    def _token_of(self, answer: str | int) -> int:
        ids = self._ids(answer) if isinstance(answer, str) else [answer]
        size = inputs.config_of(self.model).get("vocab_size", len(self._tokenizer))
        if len(ids) != 1 or ids[0] == self._tokenizer.unk_token_id or not 0 <= ids[0] < size:
            raise UsageError(f"The answer {answer!r} is not one token of this judge's. Give other answers.")
        return ids[0]
