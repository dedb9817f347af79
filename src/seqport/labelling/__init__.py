"""A teacher writes the summaries that the training rows lack."""

from dataclasses import dataclass

from seqport.errors import UsageError, check_counts
from seqport.flags import flag


@dataclass(kw_only=True)
class TeacherArguments:
    label_with: str | None = flag(None, "A teacher that writes the missing summaries: any model, or openai:NAME.")
    label_instruction: str | None = flag(None, "What the teacher is told. Default: to summarize, within any limit.")
    labels_file: str | None = flag(None, "Where its labels are kept. Default: labels.jsonl in --output_dir.")
    label_requests: int | None = flag(None, "How many requests a remote teacher is sent at once. Default: 8.")

    def __post_init__(self) -> None:
        check_counts(label_requests=self.label_requests)
        if not self.label_with and (given := [name for name, value in vars(self).items() if value is not None]):
            raise UsageError(f"`{given[0]}` needs a teacher. Name one with `label_with`.")
