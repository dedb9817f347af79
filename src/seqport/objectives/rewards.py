"""A number for each summary: ROUGE, faithfulness, a user's function, or a weighted sum of them."""

import functools
import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from seqport import identity, user_code
from seqport.data import Example, datasets, legibility
from seqport.data.datasets import Batch, Dataset
from seqport.errors import UsageError
from seqport.metrics import Prediction, Rouge
from seqport.metrics.base import Judge
from seqport.models.protocol import as_model
from seqport.objectives.whole_summaries import Reader, Rows, WholeSummaries
from seqport.tokenization import decode_summaries
from seqport.training.objective import PreparationError, Setup

Scorer = Callable[[list[str], Sequence[Example]], Any]
_CODE = "the reward's code"
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?"
_TERM = re.compile(rf"\s*([+-])\s*(?:({_NUMBER})\s*\*\s*)?([^\W\d][\w.]*(?::\w+)?)(?:\s*\*\s*({_NUMBER}))?\s*")


def terms_of(reward: str) -> Iterator[tuple[float, str]]:
    text = reward if reward.lstrip().startswith(("+", "-")) else f"+{reward}"
    found = _TERM.findall(text)
    if _TERM.sub("", text) or any(name not in ("rouge", "faithfulness") and ":" not in name for _, _, name, _ in found):
        raise UsageError(
            f"`reward` must be rouge, faithfulness, module:function, or a sum such as "
            f"'rouge + 0.5*faithfulness'. It is {reward!r}."
        )
    return ((float(f"{sign}{before or 1}") * float(after or 1), name) for sign, before, name, after in found)


def code_digests(reward: str) -> list[str]:
    return [digest for _, name in terms_of(reward) if ":" in name for digest in user_code.digests(name, "reward")]


class Reward:
    def __init__(self, text: str, setup: Setup) -> None:
        if setup.tokenizer is None:
            raise UsageError("A reward scores text, so the trainer needs `processing_class`.")
        self._setup, self._tokenizer = setup, setup.tokenizer
        self.made_from: dict[str, Any] = {_CODE: code_digests(text)}
        self._terms = [(weight, name, self._scorer(name)) for weight, name in terms_of(text)]
        self.needs_references = any(name == "rouge" for _, name, _ in self._terms)

    def __call__(self, sequences: Sequence[Sequence[int]], examples: Sequence[Example]) -> np.ndarray:
        """Every rank must call it, with its own summaries, and all of them hear of a failure."""
        texts = decode_summaries(self._tokenizer, sequences) if len(sequences) else []
        total, failure = np.zeros(len(texts)), ""
        try:
            for weight, name, scorer in self._terms if texts else ():
                total += weight * _checked(name, scorer, texts, examples)
        except PreparationError as error:
            failure = str(error)
        if failures := list(filter(None, self._setup.backend.ranks.gather(failure))):
            problem = PreparationError(failures[0])
            problem.to_mend = _CODE
            raise problem
        return total

    def _scorer(self, name: str) -> Scorer:
        if name == "rouge":
            return _rouge
        if name == "faithfulness":
            judge = self._setup.judge()
            self.made_from["the judge (its weights, its prompt or its answers)"] = judge.identity
            return functools.partial(_faithfulness, judge)
        function = user_code.function_named(name, "reward")
        return lambda texts, rows: function(
            predictions=list(texts),
            sources=[row.text for row in rows],
            references=[next(iter(row.references), "") for row in rows],
        )


class Rewarded(WholeSummaries):
    """An objective that scores the model's own summaries."""

    reward: str
    # Its own search takes the place of these, so they matter only to evaluation.
    ignored_settings = ("num_beams", "num_beam_groups", "num_return_sequences", "diversity_penalty", "do_sample")

    def start(self, setup: Setup) -> None:
        super().start(setup)
        self.score = Reward(self.reward, setup)

    def rows(self, dataset: Dataset, warn: bool = True) -> Rows:
        self._rows = super().rows(dataset, warn)
        examples = (self._rows.reader.example(item.place) for item in self._rows.items)
        if any(name == "faithfulness" for _, name in terms_of(self.reward)):
            sampled = legibility.sample(self._rows.items)
            self.setup.judge().check(self._rows.reader.example(item.place).text for item in sampled)
        self._texts = identity.of_each([example.text, example.references] for example in examples)
        return self._rows

    def made_from(self) -> dict[str, Any]:
        """A reward reads whole texts, so it depends on more than the tokens that the model is given."""
        config = self.setup.generation_config
        search = {name: x for name, x in config.to_dict().items() if name not in self.ignored_settings}
        search |= {"max_length": config.longest, "max_new_tokens": None}
        found = {"the generation settings (such as the temperature or the length limit)": search}
        return found | {"the training data (the texts that the reward reads)": self._texts} | self.score.made_from

    def evaluate(self, predictions: np.ndarray | None, dataset: Dataset) -> dict[str, Any]:
        if predictions is None or not datasets.is_indexed(dataset):
            return {}
        reader, ranks = Reader(dataset, self.setup), self.backend.ranks
        examples = {place: reader.example(place) for place in ranks.own(range(len(predictions)))}
        places = [place for place, example in examples.items() if example.references or not self.score.needs_references]
        rewards = self.score(list(predictions[places]), [examples[place] for place in places])
        total, count = ranks.total([rewards.sum(), len(rewards)])
        return {"reward": total / count} if count else {}

    def generated(self, batch: Batch, seed: int = 0, **settings: Any) -> list[list[int]]:
        """Each from its start token to its end, under the run's own rules and these."""
        config = self.setup.generation_config.updated(**settings)
        options = {name: batch[name] for name in batch.keys() & {"global_attention_mask", "images"}} | {"seed": seed}
        ids = as_model(self.setup.model).summaries(
            batch["input_ids"], batch["attention_mask"], generation_config=config, **options
        )
        return _up_to_their_ends(ids, config.end_tokens)


def _up_to_their_ends(ids: np.ndarray, end_tokens: Sequence[int]) -> list[list[int]]:
    is_end = np.isin(ids, end_tokens) & (np.arange(ids.shape[1]) > 0)
    return [row[: ends.argmax() + 1 if ends.any() else None].tolist() for row, ends in zip(ids, is_end, strict=True)]


def _rouge(texts: list[str], rows: Sequence[Example]) -> np.ndarray:
    """The mean of ROUGE-1, ROUGE-2 and ROUGE-Lsum, from 0 to 1."""
    scores = Rouge().compute(
        predictions=texts,
        references=[row.references for row in rows],
        rouge_types=["rouge1", "rouge2", "rougeLsum"],
        use_stemmer=True,
        use_aggregator=False,
    )
    return np.mean(list(scores.values()), axis=0)


def _faithfulness(judge: Judge, texts: list[str], rows: Sequence[Example]) -> list[float]:
    """A summary that the judge cannot read earns nothing."""
    judged = judge([Prediction(row.id, text, source=row.text) for text, row in zip(texts, rows, strict=True)])
    return [scores[judge.score_name] or 0.0 for scores in judged]


def _checked(name: str, scorer: Scorer, texts: list[str], rows: Sequence[Example]) -> np.ndarray:
    def failure(place: int, what: str) -> PreparationError:
        return PreparationError(
            f"The reward {name} {what} for the row with id {rows[place].id!r} and the summary {texts[place]!r:.200}. "
            "Mend it, and run the same command again."
        )

    def scores(part: slice) -> list[float]:
        return [float(value) for value in scorer(texts[part], rows[part])]

    try:
        values = scores(slice(None))
    except Exception as error:  # a user's function may raise anything
        culprit = next((place for place in range(len(texts)) if _raises(scores, slice(place, place + 1))), None)
        where = "" if culprit is not None else f" among {len(texts)} summaries, the first of them"
        raise failure(culprit or 0, f"failed ({type(error).__name__}: {error}){where}") from error
    if len(values) != len(texts):
        raise failure(0, f"gave {len(values)} numbers for {len(texts)} summaries, the first of them")
    for place, value in enumerate(values):
        if not math.isfinite(value):
            raise failure(place, f"is {value}")
    return np.array(values)


def _raises(function: Callable[[slice], Any], part: slice) -> bool:
    try:
        function(part)
    except Exception:
        return True
    return False
