"""The next tokens worth considering, with the generation rules applied.

Only a short list of each beam's best tokens leaves the device. It is longer than the search needs by the number
of tokens that the rules could demote, so the outcome is that of applying them to the whole vocabulary.
"""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from seqport.backends import Backend, Tensor
from seqport.errors import NotFiniteError
from seqport.flags import as_list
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
        words = config.banned_words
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


class Decoder(Protocol):
    """A model part-way through decoding a batch, with the same number of beams for each row."""

    backend: Backend
    continues_source: bool  # A model without an encoder does.

    def step(self, tokens: np.ndarray, chained: bool) -> Tensor:
        """Feed [rows, beams] tokens and return [rows * beams, vocabulary] logits.

        In a chain, each beam's token follows those of the beams before it.
        """

    def select(self, rows: np.ndarray, parents: np.ndarray) -> None:
        """Keep these rows. Beam b of kept row r continues that row's beam `parents[r, b]`, of any number."""


class Candidates:
    """Steps a decoder for a search that sees only unfinished rows, even where static shapes keep all rows."""

    def __init__(
        self, decoder: Decoder, config: GenerationConfig, sources: Sequence[np.ndarray], prompts: np.ndarray, beams: int
    ) -> None:
        """Feeds the decoder all but the last token of the [rows, length] prompts, with which each search starts."""
        self.prompts = prompts
        self._decoder = decoder
        self._backend = decoder.backend
        self._config = config
        self._rules = Rules(config, sources, prompts.shape[1], decoder.continues_source)
        self._source_width = self._backend.shapes.batch_width(max(map(len, sources)))
        self._shape = (len(sources), beams)
        self._rows = np.arange(len(sources))  # the unfinished ones, by their place among the sources
        self._live = np.arange(len(sources))  # These are the live rows' places in the decoder's batch.
        for tokens in prompts.T[:-1]:
            decoder.step(np.repeat(tokens[:, None], beams, 1), chained=False)

    def best(self, sequences: np.ndarray, count: int | None, chained: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """For [rows, beams, length] sequences, the scores and ids of the `count` best next tokens, best first.

        Scores are log-probabilities in beam search and logits otherwise, as in transformers. Shorter sequences are
        filled with NO_TOKEN on the left.
        """
        rows, beams, length = sequences.shape
        tokens = np.zeros(self._shape, np.int64)
        tokens[self._live] = sequences[:, :, -1]
        logits = self._decoder.step(tokens, chained)
        count = min(count or logits.shape[1], logits.shape[1])

        history = sequences.reshape(rows * beams, length)
        lengths = (history != NO_TOKEN).sum(1)
        owners = np.repeat(self._rows, beams)
        banned = self._rules.banned(history, owners)
        demotions = self._rules.demotions(banned.shape[1], length, self._source_width)
        slack = logits.shape[1] if demotions is None else self._backend.shapes.size(*demotions)
        scores, ids = self._shortlist(logits, count + slack)
        if not (scores < np.inf).all():
            raise NotFiniteError.of("The model's output", self._backend.compute_dtype)
        self._rules.penalise(scores, ids, history, owners)
        scores[is_among(ids, banned)] = -np.inf
        order = np.lexsort((ids, -scores))[:, :count]
        scores, ids = (np.take_along_axis(x, order, 1) for x in (scores, ids))
        scores, ids = _force(scores, ids, lengths == 1, self._config.forced_bos_token_id)
        scores, ids = _force(scores, ids, lengths == self._config.longest - 1, self._config.forced_eos_token_id)
        return scores.reshape(rows, beams, -1), ids.reshape(rows, beams, -1)

    def weight_of_a_penalty(self, sequences: np.ndarray, ids: np.ndarray) -> np.ndarray:
        """What the rules would have made of a loss of 1 from each of the log-probabilities that `best` just gave."""
        rows, beams, length = sequences.shape
        config = self._config
        if (length == 1 and config.forced_bos_token_id is not None) or (
            length == config.longest - 1 and config.forced_eos_token_id is not None
        ):
            return np.zeros(ids.shape, np.float32)
        losses = np.full((rows * beams, ids.shape[2]), -1, np.float32)
        history, owners = sequences.reshape(rows * beams, length), np.repeat(self._rows, beams)
        self._rules.penalise(losses, ids.reshape(losses.shape), history, owners)
        return -losses.reshape(ids.shape)

    def keep(self, unfinished: np.ndarray, parents: np.ndarray | None = None) -> None:
        """Go on with the rows marked in `unfinished`, each beam continuing its parent, by default itself."""
        rows = self._shape[0]
        beams = self._shape[1] if parents is None else parents.shape[1]
        all_parents = np.tile(np.arange(beams), (rows, 1))
        if parents is not None:
            all_parents[self._live] = parents
        self._rows = self._rows[unfinished]
        self._live = self._live[unfinished]
        if self._backend.shapes.drops_finished_rows:
            self._decoder.select(self._live, all_parents[self._live])
            self._shape = (len(self._live), beams)
            self._live = np.arange(len(self._live))
        else:
            self._decoder.select(np.arange(rows), all_parents)
            self._shape = (rows, beams)

    def _shortlist(self, logits: Tensor, count: int) -> tuple[np.ndarray, np.ndarray]:
        backend = self._backend
        beams = self._shape[1]
        scores = backend.log_softmax(logits) if self._config.num_beams > 1 else logits
        if count < logits.shape[1]:
            scores, ids = backend.topk(scores, count)
        else:
            scores = backend.to_numpy(scores)
            ids = np.broadcast_to(np.arange(scores.shape[1]), scores.shape)
        live = (self._live[:, None] * beams + np.arange(beams)).ravel()
        return scores[live], ids[live].astype(np.int64)


def _force(
    scores: np.ndarray, ids: np.ndarray, beams: np.ndarray, forced: int | list[int] | None
) -> tuple[np.ndarray, np.ndarray]:
    """Leave the marked beams no choice but the forced tokens."""
    tokens = as_list(forced)
    if not tokens or not beams.any():
        return scores, ids
    room = [(0, 0), (0, max(0, len(tokens) - ids.shape[1]))]
    scores, ids = np.pad(scores, room, constant_values=-np.inf), np.pad(ids, room)
    scores[beams], ids[beams] = -np.inf, 0
    scores[beams, : len(tokens)], ids[beams, : len(tokens)] = 0, tokens
    return scores, ids
