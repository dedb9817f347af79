"""How each kind of judge is asked."""

from dataclasses import dataclass

from seqport.errors import UsageError

DEFAULT_JUDGE = "google/flan-t5-base"


@dataclass(frozen=True)
class Question:
    prompt: str  # with {passage} and {sentence}
    answers: tuple[str | int, str | int]  # for "supported" and for "not": words of one token each, or their ids
    passage_length: int  # in tokens
    threshold: float  # a sentence that scores less is doubtful

    def __post_init__(self) -> None:
        if self.prompt.count("{passage}") != 1 or self.prompt.count("{sentence}") != 1:
            raise UsageError(f"A judge's prompt needs {{passage}} and {{sentence}}, once each. It is {self.prompt!r}.")
        if isinstance(self.answers, str) or len(self.answers) != 2:
            raise UsageError(f"A judge needs two answers, such as yes and no, not {self.answers!r}.")
        if not 0 <= self.threshold <= 1:
            raise UsageError(f"A judge's threshold must lie between 0 and 1, not {self.threshold!r}.")


PRESETS = {
    # Chosen on DeFacto's training rows: see docs/faithfulness.md.
    "flan-t5": Question(
        "Premise: {passage}\n\nHypothesis: {sentence}\n\nDoes the premise entail the hypothesis?",
        answers=("yes", "no"),
        passage_length=512,
        threshold=0.5,
    ),
    # As its authors publish it (arXiv 2404.10774). Their chunks of 500 words are about 700 tokens.
    "minicheck": Question("predict: {passage}</s>{sentence}", answers=(209, 3), passage_length=700, threshold=0.5),
    # For a model without an encoder, as the user's turn. It was not tuned on any data.
    "chat": Question(
        "Document: {passage}\n\nClaim: {sentence}\n\nDoes the document support the claim? Answer Yes or No.",
        answers=("Yes", "No"),
        passage_length=1024,
        threshold=0.5,
    ),
}


def preset_for(judge: str, preset: str | None, is_chat: bool = False) -> Question:
    name = preset or ("chat" if is_chat else "minicheck" if "minicheck" in judge.lower() else "flan-t5")
    if name not in PRESETS:
        raise UsageError(f"There is no preset {name!r} for a judge. Choose one of: {', '.join(PRESETS)}.")
    return PRESETS[name]
