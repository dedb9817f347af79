"""Beam search, with the arithmetic and the stopping rules of transformers so that the tokens are the same."""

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
