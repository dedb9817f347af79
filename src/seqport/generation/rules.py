"""The tokens that a summary may not go on with, and those whose scores are scaled."""

from collections.abc import Sequence

import numpy as np

from seqport.generation.config import GenerationConfig

NO_TOKEN = -1


class Rules:
    """Its methods take [beams, length] histories, filled with NO_TOKEN on the left, and the row of each."""

    def __init__(
        self, config: GenerationConfig, sources: Sequence[np.ndarray], prompt_length: int, continues: bool = False
    ) -> None:
        """Where a history `continues` its source from the last token, the rules on repeating see both."""
        self._config = config
        self.sources = np.full((len(sources), max(map(len, sources))), NO_TOKEN)
        for row, source in zip(self.sources, sources, strict=True):
            row[: len(source)] = source
        # Banning the end token alone would keep every summary going, so transformers passes over it.
        words = [word for word in config.bad_words_ids or () if len(word) > 1 or word[0] not in config.end_tokens]
        self.always = [*(config.suppress_tokens or ()), *(word[0] for word in words if len(word) == 1)]
        sizes = {len(word) for word in words} - {1}
        self.phrases = [np.array([[word for word in words if len(word) == size]]) for size in sorted(sizes)]
        self.first_free = prompt_length + (prompt_length == 1 and config.forced_bos_token_id is not None)
        self.before: np.ndarray | None = None  # [rows, width], filled on the left
        sizes |= {config.no_repeat_ngram_size, config.encoder_no_repeat_ngram_size}
        if continues and (any(sizes) or config.repetition_penalty != 1):
            self.before = _on_the_right(self.sources)[:, :-1]

    def banned(self, history: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """[beams, as many as the worst beam has], filled with NO_TOKEN."""
        config = self._config
        lengths = (history != NO_TOKEN).sum(1, keepdims=True)
        history = self._whole(history, rows)
        parts = [
            _where(lengths < config.shortest, config.end_tokens),
            _where(lengths == self.first_free, config.begin_suppress_tokens or []),
            _where(lengths > 0, self.always),
            *(_completions(phrases, history) for phrases in self.phrases),
        ]
        if 0 < (size := config.no_repeat_ngram_size) <= history.shape[1]:
            parts.append(_completions(_ngrams(history, size), history))
        if 0 < (size := config.encoder_no_repeat_ngram_size) <= self.sources.shape[1]:
            parts.append(_completions(_ngrams(self.sources[rows], size), history))
        return np.hstack(parts)

    def penalise(self, scores: np.ndarray, ids: np.ndarray, history: np.ndarray, rows: np.ndarray) -> None:
        if self._config.encoder_repetition_penalty != 1:
            _scale(scores, is_among(ids, self.sources[rows]), 1 / self._config.encoder_repetition_penalty)
        if self._config.repetition_penalty != 1:
            _scale(scores, is_among(ids, self._whole(history, rows)), self._config.repetition_penalty)

    def demotions(self, banned: int, length: int, source_width: int) -> tuple[int, int] | None:
        """How many of a beam's best tokens may lose their place now, and at any step. None if any token may rise."""
        config = self._config
        if config.repetition_penalty < 1 or config.encoder_repetition_penalty != 1:
            return None
        most = len(config.end_tokens) + len(config.begin_suppress_tokens or ()) + len(self.always)
        most += sum(phrases.shape[1] for phrases in self.phrases)
        before = 0 if self.before is None else source_width
        most += config.longest + before if config.no_repeat_ngram_size or config.repetition_penalty > 1 else 0
        most += source_width if config.encoder_no_repeat_ngram_size else 0
        return banned + (length + before if config.repetition_penalty > 1 else 0), most

    def _whole(self, history: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return history if self.before is None else _on_the_right(np.hstack([self.before[rows], history]))


def is_among(ids: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each row, which of its ids are in that row of `others`."""
    if ids.shape[1] * others.shape[1] < 4096:  # quicker than a search for each row
        return (ids[:, :, None] == others[:, None, :]).any(-1)
    return np.stack([np.isin(row, own) for row, own in zip(ids, others, strict=True)])


def _on_the_right(tokens: np.ndarray) -> np.ndarray:
    return np.take_along_axis(tokens, np.argsort(tokens != NO_TOKEN, kind="stable"), 1)


def _where(beams: np.ndarray, tokens: list[int]) -> np.ndarray:
    return np.where(beams, np.array(tokens if beams.any() else [], np.int64), NO_TOKEN)


def _ngrams(tokens: np.ndarray, size: int) -> np.ndarray:
    return np.lib.stride_tricks.sliding_window_view(tokens, size, axis=1)


def _completions(ngrams: np.ndarray, history: np.ndarray) -> np.ndarray:
    """The last tokens of those [beams, count, size] n-grams whose other tokens end the history."""
    start = history.shape[1] - ngrams.shape[2] + 1
    if start < 0:
        return history[:, :0]
    matches = (ngrams[:, :, :-1] == history[:, None, start:]).all(-1)
    return -np.sort(-np.where(matches, ngrams[:, :, -1], NO_TOKEN))[:, : matches.sum(1).max()]


def _scale(scores: np.ndarray, chosen: np.ndarray, penalty: float) -> None:
    factor = np.float32(penalty)
    scores[chosen] = np.where(scores[chosen] < 0, scores[chosen] * factor, scores[chosen] / factor)
