"""Whether a summary says only what its source does, as a model judges it. Here are the flags that name that judge."""

from dataclasses import dataclass

from seqport.errors import UsageError
from seqport.flags import flag

BY_LANGUAGE = "auto"
DEFAULT_JUDGE = "google/flan-t5-base"
MULTILINGUAL_JUDGE = "MoritzLaurer/mDeBERTa-v3-base-xnli-multilingual-nli-2mil7"
CHAT_JUDGE = "Qwen/Qwen2.5-1.5B-Instruct"  # It is for other languages where there is no torch.
JUDGE_CURE = (
    f"Name a judge that knows their language with `faithfulness_model`: {MULTILINGUAL_JUDGE}, which needs torch, "
    f"{CHAT_JUDGE}, or a remote model as openai:NAME."
)


@dataclass(kw_only=True)
class FaithfulnessArguments:
    faithfulness_model: str | None = flag(
        None,
        "A judge that scores how well each source supports its summary: a model, openai:NAME, or auto to choose one "
        "by the language.",
    )
    faithfulness_prompt: str | None = flag(
        None, "The question that the judge is asked, with {passage} and {sentence} in it. Default: its preset's."
    )
    faithfulness_answers: list[str] | None = flag(None, "The judge's words for yes and for no. Default: its preset's.")

    def __post_init__(self) -> None:
        if (self.faithfulness_prompt or self.faithfulness_answers) and not self.faithfulness_model:
            raise UsageError("A prompt or answers for a judge need the judge. Name it with `faithfulness_model`.")
