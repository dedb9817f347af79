"""A remote chat model as the judge. It gives no probabilities, so a sentence scores 1 or 0."""

import logging
import re
from collections.abc import Sequence

import numpy as np

from seqport.answers import Answer
from seqport.faithfulness.judge import Question
from seqport.remote import RemoteModel, as_quoted, estimated_tokens

logger = logging.getLogger(__name__)

_IN_CHINESE = {"是": "yes", "是的": "yes", "否": "no", "不": "no", "不是": "no"}


class RemoteExaminer:
    sentence_length = 256

    def __init__(self, model: RemoteModel, question: Question) -> None:
        self._model, self._question = model, question
        self.digest, self.asked = model.digest, (question.prompt, *question.answers)
        self.passage_length, self.threshold = question.passage_length, question.threshold
        self.count = estimated_tokens

    def can_read(self, text: str) -> bool:
        return True

    def prompt(self, passage: str, sentence: str) -> str:
        return self._question.filled(as_quoted(passage), as_quoted(sentence))

    def probabilities(self, prompts: Sequence[str]) -> np.ndarray:
        found = np.zeros(len(prompts))
        for place, answer in self._model.answers(prompts):
            found[place] = self._score(answer)
        if unread := int(np.isnan(found).sum()):
            logger.warning("The judge's answer was neither yes nor no for %d of %d questions.", unread, len(found))
        return found

    def _score(self, answer: Answer) -> float:
        """By the word that begins the answer or its last line, if a pause follows: "No doubt it does" is no "no"."""
        scores = dict(zip((str(word).casefold() for word in self._question.answers), (1.0, 0.0), strict=True))
        lines = answer.text.casefold().splitlines()
        first_words = (re.match(r"\W*(?:answer\W+)?(\w+)(?![\w/]| +\w)", line) for line in lines[:1] + lines[-1:])
        words = {found[1] if found[1] in scores else _IN_CHINESE.get(found[1]) for found in first_words if found}
        said = [score for word, score in scores.items() if word in words]
        return said[0] if len(said) == 1 and not answer.problem else np.nan
