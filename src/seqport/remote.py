"""A chat model behind OpenAI's API, named `openai:NAME`. This is the only way by which a text leaves the machine."""

import itertools
import logging
import os
import re
import threading
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from seqport import identity, redaction
from seqport.answers import CUT, EMPTY, FAILED, REFUSED, TOO_LONG, Answer, KeptAnswers
from seqport.chinese import CHINESE_CHARACTER
from seqport.errors import UsageError, check_counts

logger = logging.getLogger(__name__)

PREFIX = "openai:"
REQUESTS_AT_ONCE = 8
_OPENAI = "https://api.openai.com/v1"
_PAUSES = (0.5, 1, 2, 4, 8, 16, 30, 30)  # seconds. They outlast a limit on tokens a minute.
_BRIEF_PAUSES = 3  # of those, for an error that is seldom a passing one
_LONGEST_PAUSE = 120
_MOST_FAILURES = 8  # in a row
_OF_THE_MODEL = re.compile(r"model.{0,80}(not (be )?(found|exist)|does not exist)|(unknown|invalid)[ _]model", re.I)
_OF_THE_LENGTH = re.compile(r"context|too long|too large|maximum.{0,20}length|input length", re.IGNORECASE)
_REASONING = re.compile(r"\A.*</(?:think|thinking|reasoning)>|\A\s*<(?:think|thinking|reasoning)>.*", re.DOTALL)
_USUAL_WINDOWS = (2048, 4096, 8192, 16384)


def is_remote(name: object) -> bool:
    return isinstance(name, str) and name.startswith(PREFIX)


def estimated_tokens(text: str) -> int:
    """Each service has its own tokenizer. Most take four letters to a token, and under one a Chinese character."""
    rest, characters = CHINESE_CHARACTER.subn("", " ".join(text.split()))
    return round(len(rest) / 4 + 0.7 * characters)


def as_quoted(text: str) -> str:
    """A text cannot close the tag that a prompt puts around it."""
    return re.sub(r"<(?=\s*/?\s*(?:document|claim)\b)", "&lt;", text, flags=re.IGNORECASE)


def address() -> str:
    """Where the texts would go, without any password in it."""
    parts = urlsplit(_base_url())
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}".rstrip("/")


def _base_url() -> str:
    if not re.match(
        r"https?://[^/\s\[]|https?://\[[\da-fA-F:]+\]", url := os.environ.get("OPENAI_BASE_URL") or _OPENAI
    ):
        raise UsageError("OPENAI_BASE_URL must be an address such as http://localhost:8000/v1.")
    return url


class RemoteModel:
    def __init__(self, name: str, cache_dir: str | Path | None = None, requests_at_once: int | None = None) -> None:
        check_counts(requests_at_once=requests_at_once)
        self.name, self.address = name, address()
        if not name.removeprefix(PREFIX).strip():
            raise UsageError(f"{name} lacks the model's name, as in openai:deepseek-chat.")
        self.digest = identity.digest([self.address, name])
        self._kept = KeptAnswers(cache_dir)
        self._at_once = requests_at_once or REQUESTS_AT_ONCE
        self._options: dict[str, Any] = {"temperature": 0}
        self._client: Any = None
        self._has_answered = False  # in this process
        self._failures = 0

    def kept(self, prompt: str) -> Answer | None:
        return self._kept.get(self._key(prompt))

    def answers(self, prompts: Iterable[str]) -> Iterator[tuple[int, Answer]]:
        """Each with its prompt's place, as they arrive. Requests go one at a time until one has been answered."""
        stopping, refusals, is_known_to_work = threading.Event(), list[tuple[str, str, Answer]](), False
        running: dict[Future[Answer], list[int]] = {}
        by_key: dict[str, Future[Answer]] = {}

        def arrivals(most_running: int) -> Iterator[tuple[int, Answer]]:
            while len(running) > most_running:
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    yield from zip(running.pop(future), itertools.repeat(future.result()))

        with ThreadPoolExecutor(self._at_once) as pool:
            try:
                for place, prompt in enumerate(prompts):
                    if (future := by_key.get(key := self._key(prompt))) in running:
                        running[future].append(place)
                    elif answer := self._kept.get(key):
                        is_known_to_work = True
                        yield place, answer
                    else:
                        by_key = {key: future for key, future in by_key.items() if future in running}
                        by_key[key] = pool.submit(self._answer, key, prompt, stopping, refusals)
                        running[by_key[key]] = [place]
                        yield from arrivals(self._at_once - 1 if self._has_answered else 0)
                        if len(refusals) >= _MOST_FAILURES and not (self._has_answered or is_known_to_work):
                            break
                yield from arrivals(0)
            finally:
                stopping.set()  # The pool waits for the requests that are under way, whose answers are then kept.
        if refusals and not (self._has_answered or is_known_to_work):
            raise self._error("has refused every request", refusals[-1][1], "Check that it is a chat model.")

    def _key(self, prompt: str) -> str:
        return identity.digest([self.digest, prompt])

    def _answer(self, key: str, prompt: str, stopping: threading.Event, refusals: list[Any]) -> Answer:
        """A refusal may be of one text or of all, so it is kept only once the server has answered another."""
        answer, refusal = self._request(prompt, stopping)
        if refusal and not self._has_answered:
            refusals.append((key, refusal, answer))
            return answer
        self._kept.keep(key, answer)
        while self._has_answered and refusals:
            earlier, _, refused = refusals.pop()
            self._kept.keep(earlier, refused)
        return answer

    def _request(self, prompt: str, stopping: threading.Event) -> tuple[Answer, str]:
        """With the server's message, if it has refused. No limit on tokens is sent, for reasoning would use it up."""
        client, messages = self._connected(), [{"role": "user", "content": prompt}]
        import openai

        for attempt in itertools.count():
            options, status, pause, started = dict(self._options), 0, 0.0, time.perf_counter()
            try:
                reply = client.chat.completions.create(model=self.name[len(PREFIX) :], messages=messages, **options)
                if getattr(reply, "choices", None):
                    self._has_answered, self._failures = True, 0
                    return _answer_in(reply, prompt)._replace(seconds=time.perf_counter() - started), ""
                status, message = 502, f"no chat completion: {reply}"
            except openai.APIStatusError as error:
                status, message = error.status_code, f"{error.status_code}: {error.body or error.message}"
                pause = _seconds(error.response.headers.get("retry-after", ""))
            except (openai.APIError, ValueError) as error:  # The second is a reply that is not JSON.
                message = str(error.__cause__ or error)
            if 400 <= status < 500 and status not in (408, 409, 429):
                if self._adapts_to(message, options):
                    continue
                return self._refusal(status, message), message
            # DashScope also calls its limit on tokens a minute a quota.
            is_final = "insufficient_quota" in message and "aliyuncs" not in self.address
            is_brief = is_final or (status != 429 and not self._has_answered)
            if attempt >= (_BRIEF_PAUSES if is_brief else len(_PAUSES)):
                break
            if stopping.wait(min(pause or _PAUSES[attempt], _LONGEST_PAUSE)):
                return Answer("", FAILED), ""
        self._failures += 1
        if status < 500 or self._failures >= _MOST_FAILURES:
            cure = "Check OPENAI_BASE_URL." if not status else "Check your account's balance and limits."
            raise self._error("does not answer", message, f"{cure} The answers so far are kept.")
        return Answer("", FAILED), "" if self._has_answered else message

    def _adapts_to(self, message: str, sent: dict[str, Any]) -> bool:
        """Reasoning models refuse a temperature, and Qwen3 on DashScope an unstreamed call that may think."""
        if "temperature" in message and "temperature" in sent:
            self._options.pop("temperature", None)
        elif "enable_thinking" in message and "extra_body" not in sent:
            self._options["extra_body"] = {"enable_thinking": False}
        else:
            return False
        return True

    def _refusal(self, status: int, message: str) -> Answer:
        """Of one text. Whatever concerns them all ends the job."""
        if status == 401 or (status == 403 and not self._has_answered):
            raise self._error("does not accept the key", message, "Set OPENAI_API_KEY to one that may use it.")
        if status == 402:
            raise self._error("asks for payment", message, "Check your account's balance. The answers so far are kept.")
        if status in (404, 405) or _OF_THE_MODEL.search(message):
            raise self._error("was not found", message, "Check the name, and OPENAI_BASE_URL, which often ends in /v1.")
        return Answer("", TOO_LONG if status == 413 or _OF_THE_LENGTH.search(message) else REFUSED)

    def _connected(self) -> Any:
        if self._client is None:
            try:
                import openai
            except ImportError:
                raise UsageError(f'{self.name} needs a client. Install it with: pip install ".[remote]"') from None
            if not (key := os.environ.get("OPENAI_API_KEY", "").strip()) and self.address == _OPENAI:
                raise UsageError(f"{self.name} needs OPENAI_API_KEY or, for another server, OPENAI_BASE_URL.")
            logger.info("Sending texts to %s at %s.", self.name, self.address)
            # The client refuses to go without a key, which a local server does not need.
            self._client = openai.OpenAI(base_url=_base_url(), api_key=key or "none", max_retries=0)
        return self._client

    def _error(self, what: str, message: str, cure: str) -> UsageError:
        return UsageError(f"{self.name} at {self.address} {what} ({redaction.hidden(message)[:300]}). {cure}")


def _answer_in(reply: Any, prompt: str) -> Answer:
    choice = reply.choices[0]
    content = getattr(choice.message, "content", None) or ""
    if isinstance(content, list):
        content = "".join(part.get("text", "") for part in content if isinstance(part, dict))
    text = _REASONING.sub("", str(content)).strip().encode(errors="replace").decode()
    problems = {
        REFUSED: choice.finish_reason == "content_filter" or getattr(choice.message, "refusal", None),
        TOO_LONG: _was_truncated(getattr(reply.usage, "prompt_tokens", None) or 0, estimated_tokens(prompt)),
        CUT: choice.finish_reason == "length",
        EMPTY: not text,
    }
    return Answer(redaction.without_keys(text), next((name for name, applies in problems.items() if applies), ""))


def _was_truncated(read: int, sent: int) -> bool:
    """Ollama cuts a long prompt to its window without an error. Only the count of tokens shows it."""
    fills_a_window = any(0 <= window - read <= 4 for window in _USUAL_WINDOWS)
    return read >= _USUAL_WINDOWS[0] // 2 and read < sent * (0.9 if fills_a_window else 0.5)


def _seconds(header: str) -> float:
    return float(header) if re.fullmatch(r"\d+(\.\d+)?", header) else 0.0
