"""What a request may hold, and its limits. No setting here names a file, a model or code."""

import json
from typing import Annotated, Any, Literal, TypeVar

from fastapi import Request
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from seqport.serving.access import Refusal

MOST_BYTES = 10_000_000
MOST_TEXTS = 64
MOST_CHARACTERS = 200_000  # of one text
MOST_TOKENS = 1024  # of one summary

Tokens = Annotated[int, Field(ge=0, le=MOST_TOKENS)]
Body = TypeVar("Body", bound=BaseModel)


class Settings(BaseModel):
    """Those of `Summarizer`, for one call."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    max_words: int | None = Field(None, ge=1, le=500)
    sentences: int | None = Field(None, ge=1, le=50)
    whole_sentences: bool | None = None
    max_length: Tokens | None = None
    max_new_tokens: Tokens | None = None
    min_length: Tokens | None = None
    min_new_tokens: Tokens | None = None
    long_documents: Literal["truncate", "parts"] | None = None
    num_beams: int | None = Field(None, ge=1, le=16)
    length_penalty: float | None = Field(None, ge=-10, le=10)
    early_stopping: bool | None = None
    no_repeat_ngram_size: int | None = Field(None, ge=0, le=20)
    repetition_penalty: float | None = Field(None, ge=0.1, le=10)
    do_sample: bool | None = None
    temperature: float | None = Field(None, ge=0, le=10)
    top_k: int | None = Field(None, ge=0, le=1000)
    top_p: float | None = Field(None, ge=0, le=1)
    seed: int | None = Field(None, ge=-(2**63), lt=2**63)

    def given(self) -> dict[str, Any]:
        return self.model_dump(include=set(Settings.model_fields), exclude_none=True)


class SummarizeBody(Settings):
    text: Any
    cite: bool | None = None

    def documents(self) -> list[str | dict[str, str]]:
        """Each is a text or, for a model with a template, the template's fields."""
        documents = self.text if isinstance(self.text, list) else [self.text]
        if len(documents) > MOST_TEXTS:
            raise Refusal(413, f"A request may hold {MOST_TEXTS} texts, and this one has {len(documents):,}.", "text")
        for document in documents:
            parts = list(document.values()) if isinstance(document, dict) else [document]
            if not all(isinstance(part, str) for part in parts):
                raise Refusal(422, "text must be a string, or a list of strings.", "text")
            check_length(sum(map(len, parts)))
        return documents


def check_length(characters: int) -> None:
    if characters > MOST_CHARACTERS:
        message = f"A text may have {MOST_CHARACTERS:,} characters, and this one has {characters:,}. Split it."
        raise Refusal(413, message, code="context_length_exceeded")


async def read_bytes(request: Request) -> bytes:
    too_large = Refusal(413, f"A request's body may have {MOST_BYTES:,} bytes, and this one has more.")
    if int(request.headers.get("content-length", 0)) > MOST_BYTES:
        raise too_large
    content = bytearray()
    async for chunk in request.stream():
        content += chunk
        if len(content) > MOST_BYTES:
            raise too_large
    return bytes(content)


async def read(request: Request, kind: type[Body]) -> Body:
    """The body is taken for JSON whatever its content type says, since `curl -d` calls everything a form."""
    try:
        values = json.loads(await read_bytes(request))
    except (ValueError, RecursionError) as error:
        raise Refusal(400, f"The body is not valid JSON in UTF-8 ({error}).") from None
    if isinstance(values, list) and kind is SummarizeBody:
        values = {"text": values}
    if not isinstance(values, dict):
        raise Refusal(422, "The body must be a JSON object.")
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        problem = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    name = ".".join(map(str, problem["loc"]))[:80]
    if problem["type"] == "extra_forbidden":
        raise Refusal(422, f"The key {name!r} is unknown. These are known: {', '.join(kind.model_fields)}.", name)
    raise Refusal(422, f"{name}: {problem['msg']}.", name)
