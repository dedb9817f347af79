"""OpenAI's chat completions, as a way to ask for one summary."""

import json
import time
import uuid
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator

from seqport.flags import as_list
from seqport.generation import GenerationConfig
from seqport.metrics.base import NO_TEXT
from seqport.serving.access import Refusal
from seqport.serving.bodies import Settings, check_length
from seqport.serving.worker import Result

# These say who asks and how the call is kept or billed, and change no summary.
_BOOKKEEPING = ("user", "metadata", "store", "service_tier", "safety_identifier", "prompt_cache_key")
# A summarizer cannot follow these, so each is taken only with a value at which it does nothing.
_IDLE_VALUES: dict[str, list[Any]] = {
    "n": [1],
    "frequency_penalty": [0],
    "presence_penalty": [0],
    "logit_bias": [{}],
    "logprobs": [False],
    "tools": [[]],
    "parallel_tool_calls": [False, True],
    "tool_choice": ["none", "auto"],
    "modalities": [["text"]],
    "response_format": [{"type": "text"}],
}


class _Part(BaseModel):
    type: str
    text: str | None = None


class _Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[_Part] | None = None


class _StreamOptions(BaseModel):
    model_config = ConfigDict(strict=True)
    include_usage: bool | None = None


class ChatBody(Settings):
    messages: list[_Message] = Field(max_length=1000)
    model: str | None = None  # Any name will do, so that a program need change only its base URL.
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    stop: str | list[str] | None = None
    stream: bool | None = None
    stream_options: _StreamOptions | None = None

    @model_validator(mode="before")
    @classmethod
    def _without_idle_keys(cls, values: dict[str, Any]) -> dict[str, Any]:
        values = {name: value for name, value in values.items() if value is not None}
        for name, idle in _IDLE_VALUES.items():
            if values.pop(name, idle[0]) not in idle:
                raise Refusal(400, f"A summarizer cannot follow {name}. Leave it out.", name, "unsupported_parameter")
        return {name: value for name, value in values.items() if name not in _BOOKKEEPING}

    def document(self) -> str:
        asked = [message.content or "" for message in self.messages if message.role == "user"]
        if not asked:
            raise Refusal(400, "The last user message is what gets summarized, and there is none.", "messages")
        parts = [_Part(type="text", text=asked[-1])] if isinstance(asked[-1], str) else asked[-1]
        if any(part.type != "text" for part in parts):
            raise Refusal(400, "This server summarizes only text, and the message has another kind.", "messages")
        check_length(len(text := "\n".join(part.text or "" for part in parts)))
        return text

    def settings_over(self, own: GenerationConfig) -> dict[str, Any]:
        """Clients send a temperature and a large limit out of habit, and neither should spoil the model's search."""
        settings = self.given()
        if self.temperature == 0:
            settings["do_sample"] = False
        if not settings.get("do_sample", own.do_sample):
            settings = {name: value for name, value in settings.items() if name not in ("temperature", "top_p", "seed")}
        limit = self.max_completion_tokens or self.max_tokens
        otherwise = self.max_new_tokens or (self.max_length or own.longest) - 1
        if not limit or limit >= otherwise:
            return settings
        return ({"min_length": 0} if limit < own.shortest else {}) | settings | {"max_new_tokens": limit}


def completion(body: ChatBody, result: Result, model: str) -> dict[str, Any]:
    summary = result.prediction
    if summary.skipped:
        cause = "has no text" if summary.skipped == NO_TEXT else "is in letters that the model's vocabulary lacks"
        raise Refusal(400, f"The last user message {cause}, so it gets no summary.", "messages")
    stops = filter(None, as_list(body.stop))
    end = min((summary.text.index(stop) for stop in stops if stop in summary.text), default=None)
    choice = {"index": 0, "message": {"role": "assistant", "content": summary.text[:end]}, "logprobs": None}
    choice["finish_reason"] = "length" if summary.hit_limit and end is None else "stop"
    read = summary.read_tokens or 0
    return {
        "id": f"chatcmpl-{uuid.uuid4().hex}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": model,
        "choices": [choice],
        "usage": {"prompt_tokens": read, "completion_tokens": result.tokens, "total_tokens": read + result.tokens},
        "source_tokens": summary.source_tokens,  # If this is above prompt_tokens, the document was cut.
    }


def as_events(body: ChatBody, whole: dict[str, Any]) -> str:
    """The text is one chunk, since beam search and a limit on words settle even its first word only at the end."""
    [choice] = whole["choices"]
    steps = [({"role": "assistant", "content": ""}, None), ({"content": choice["message"]["content"]}, None)]
    steps.append(({}, choice["finish_reason"]))
    shared = whole | {"object": "chat.completion.chunk", "usage": None}
    chunks = [shared | {"choices": [{"index": 0, "delta": delta, "finish_reason": why}]} for delta, why in steps]
    if body.stream_options and body.stream_options.include_usage:
        chunks.append(shared | {"choices": [], "usage": whole["usage"]})
    return "".join(f"data: {event}\n\n" for event in [*map(json.dumps, chunks), "[DONE]"])
