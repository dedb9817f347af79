"""Beam search and diverse beam search (arXiv 1610.02424), with the arithmetic and stopping rules of transformers."""

from dataclasses import dataclass, field

import numpy as np

from seqport.generation.candidates import Candidates
from seqport.generation.config import GenerationConfig

Hypothesis = tuple[np.float32, np.ndarray]


def beam_search(candidates: Candidates, config: GenerationConfig) -> list[Hypothesis]:
    rows, given = candidates.prompts.shape
    most = config.longest - given
    beams = config.num_beams
    # Enough that the beam stays full even when every beam's best token ends it.
    width = beams * max(2, 1 + len(config.end_tokens))
    finished: list[list[Hypothesis]] = [[] for _ in range(rows)]
    live = np.arange(rows)
    sequences = np.repeat(candidates.prompts[:, None], beams, 1)
    totals = np.zeros((rows, beams), np.float32)
    totals[:, 1:] = -1e9  # the beams start out the same, so only the first may branch

    for generated in range(1, most + 1):
        scores, tokens = candidates.best(sequences, width)
        per_beam = scores.shape[2]
        totals = (scores + totals[:, :, None]).reshape(len(live), -1)
        best = np.argsort(-totals, kind="stable")[:, :width]
        totals, tokens = _pick(totals, best), _pick(tokens.reshape(len(live), -1), best)
        parents = best // per_beam
        sequences = np.concatenate([_pick(sequences, parents), tokens[:, :, None]], axis=2)

        at_limit = generated == most
        ended = np.isin(tokens, config.end_tokens) | at_limit
        for row, rank in zip(*np.nonzero(ended[:, :beams]), strict=True):
            hypotheses = finished[live[row]]
            hypotheses.append((_normalised(totals[row, rank], generated, config), sequences[row, rank]))
            hypotheses[:] = sorted(hypotheses, key=lambda hypothesis: -hypothesis[0])[:beams]

        going_on = np.argsort(ended, kind="stable")[:, :beams]
        totals, sequences, parents = (_pick(x, going_on) for x in (totals, sequences, parents))
        best_length = most if config.early_stopping == "never" and config.length_penalty > 0 else generated
        hopes = zip(live, totals[:, 0], strict=True)
        unfinished = np.array([_may_improve(finished[row], total, best_length, config) for row, total in hopes])
        if at_limit or not unfinished.any():
            break
        candidates.keep(unfinished, parents)
        live, totals, sequences = live[unfinished], totals[unfinished], sequences[unfinished]

    return [best for hypotheses in finished for best in hypotheses[: config.num_return_sequences]]


def _pick(x: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return x[np.arange(len(x))[:, None], columns]


def _normalised(total: np.float32, generated: int, config: GenerationConfig) -> np.float32:
    return total / np.float32(generated**config.length_penalty)


def _may_improve(finished: list[Hypothesis], best_total: np.float32, generated: int, config: GenerationConfig) -> bool:
    # Forced tokens leave impossible hypotheses behind, which hold no place.
    if len(finished) < config.num_beams or finished[-1][0] == -np.inf:
        return True
    if config.early_stopping is True:
        return False
    return bool(_normalised(best_total, generated, config) > finished[-1][0])


@dataclass
class _Group:
    """Some of a row's beams, which make a search of their own."""

    config: GenerationConfig
    beams: slice
    totals: np.ndarray
    finished: list[Hypothesis] = field(default_factory=list)
    is_done: bool = False

    def advance(
        self, sequences: np.ndarray, scores: np.ndarray, ids: np.ndarray, generated: int, most: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each beam's parent within the group, and its token, from its [beams, count] best."""
        config, size = self.config, len(self.totals)
        if self.is_done:  # it goes on with padding, which later groups then avoid
            return np.arange(size), np.full(size, config.pad_token_id or 0)
        totals = (scores + self.totals[:, None]).ravel()
        best = np.argsort(-totals, kind="stable")[: size * max(2, 1 + len(config.end_tokens))]
        totals, tokens, parents = totals[best], ids.ravel()[best], best // ids.shape[1]
        ended = np.isin(tokens, config.end_tokens)
        for rank in np.flatnonzero(ended[:size]):
            self.finish(np.append(sequences[parents[rank]], config.end_tokens[0]), totals[rank], generated)
        hoped_length = most if config.early_stopping == "never" and config.length_penalty > 0 else generated
        if len(self.finished) == size:
            hope = totals[0] / hoped_length**config.length_penalty
            self.is_done = config.early_stopping is True or self.finished[-1][0] >= hope
        going_on = np.argsort(ended, kind="stable")[:size]
        self.totals = totals[going_on]
        return parents[going_on], tokens[going_on]

    def finish(self, tokens: np.ndarray, total: np.float32, generated: int) -> None:
        self.finished.append((total / np.float32(generated**self.config.length_penalty), tokens))
        self.finished = sorted(self.finished, key=lambda hypothesis: -hypothesis[0])[: len(self.totals)]


def diverse_search(candidates: Candidates, config: GenerationConfig) -> list[Hypothesis]:
    rows, given = candidates.prompts.shape
    most, beams = config.longest - given, config.num_beams
    size = beams // config.num_beam_groups
    first_totals = np.where(np.arange(size), -1e9, 0).astype(np.float32)
    groups = [[_Group(config, slice(n, n + size), first_totals) for n in range(0, beams, size)] for _ in range(rows)]
    live = groups
    sequences = np.repeat(candidates.prompts[:, None], beams, 1)
    for generated in range(1, most + 1):
        # Each beam of an earlier group may demote one token.
        scores, ids = candidates.best(sequences, size * max(2, 1 + len(config.end_tokens)) + beams - size)
        penalties = candidates.weight_of_a_penalty(sequences, ids) * np.float32(config.diversity_penalty)
        parents, tokens = np.zeros((2, len(live), beams), np.int64)
        for row, row_groups in enumerate(live):
            for group in row_groups:
                own = (row, group.beams)
                taken = (ids[own][:, :, None] == tokens[row, : group.beams.start]).sum(2, dtype=np.float32)
                chosen = group.advance(sequences[own], scores[own] - penalties[own] * taken, ids[own], generated, most)
                parents[own], tokens[own] = chosen[0] + group.beams.start, chosen[1]
        sequences = np.concatenate([np.take_along_axis(sequences, parents[:, :, None], 1), tokens[:, :, None]], 2)
        unfinished = np.array([not all(group.is_done for group in row_groups) for row_groups in live])
        if generated == most or not unfinished.any():
            break
        candidates.keep(unfinished, parents)
        live, sequences = (
            [each for each, goes_on in zip(live, unfinished, strict=True) if goes_on],
            sequences[unfinished],
        )

    for row_groups, row in zip(live, sequences, strict=True):
        for group in (group for group in row_groups if not group.is_done):
            for unended, total in zip(row[group.beams], group.totals, strict=True):
                group.finish(unended, total, generated)
    by_row = ([each for group in row_groups for each in group.finished] for row_groups in groups)
    return [best for found in by_row for best in sorted(found, key=lambda x: -x[0])[: config.num_return_sequences]]
