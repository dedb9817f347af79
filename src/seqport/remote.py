"""A chat model behind OpenAI's API, named `openai:NAME`. This is the only way by which a text leaves the machine."""

import contextlib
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
from seqport.answers import CUT, EMPTY, FAILED, MAY_PASS, REFUSED, REJECTED, TOO_LONG, Answer, KeptAnswers
from seqport.chinese import CHINESE_CHARACTER
from seqport.errors import UsageError, check_counts
from seqport.tokenization.marks import REASONING_TAGS, any_of

logger = logging.getLogger(__name__)

PREFIX = "openai:"
REQUESTS_AT_ONCE = 8
_OPENAI = "https://api.openai.com/v1"
_PAUSES = (0.5, 1, 2, 4, 8, 16, 30, 30)  # seconds. They outlast a limit on tokens a minute.
_BRIEF_PAUSES = 3  # Only so many pauses are made for an error that seldom goes away.
_LONGEST_PAUSE = 120
_MOST_FAILURES = 8  # in a row
_OF_THE_MODEL = re.compile(r"model.{0,80}(not (be )?(found|exist)|does not exist)|(unknown|invalid)[ _]model", re.I)
_OF_THE_KEY = re.compile(r"api[ _-]?key", re.IGNORECASE)
_OF_THE_CONTENT = re.compile(
    r"risk|inappropriate|content.?(policy|filter)|sensitive|safety|moderat|敏感", re.IGNORECASE
)
_DECLINING = re.compile(
    r"(I['’]m sorry,? (but )?|Sorry, (but )?)?I (can['’]?t|cannot|am unable to) (help|assist|provide|summar)"
    r"|(很|非常)?(抱歉|对不起)[，,]\s*我(无法|不能)"
)
_OF_THE_LENGTH = re.compile(r"context|too long|too large|maximum.{0,20}length|input length", re.IGNORECASE)
# A server may leave the opening tag out. Reasoning that never ends leaves no answer.
_REASONING = re.compile(rf"\A.*(?:{any_of(REASONING_TAGS.values())})|\A\s*(?:{any_of(REASONING_TAGS)}).*", re.DOTALL)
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
    url = os.environ.get("OPENAI_BASE_URL", "").strip() or _OPENAI
    with contextlib.suppress(ValueError):
        if (parts := urlsplit(url)).scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url
    raise UsageError("OPENAI_BASE_URL must be an address such as http://localhost:8000/v1.")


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
        self._reported: set[str] = set()

    def kept(self, prompt: str) -> Answer | None:
        answer = self._kept.get(self.key(prompt))
        return answer if answer and answer.problem not in MAY_PASS else None

    def answers(self, prompts: Iterable[str]) -> Iterator[tuple[int, Answer]]:
        """Each answer with its prompt's index, as it arrives. Requests go one at a time until one is answered."""
        stopping = threading.Event()
        running: dict[str, tuple[Future[Answer], list[int]]] = {}

        def arrivals(most_running: int) -> Iterator[tuple[int, Answer]]:
            while len(running) > most_running:
                done = wait([future for future, _ in running.values()], return_when=FIRST_COMPLETED).done
                for future, places in [running.pop(prompt) for prompt in list(running) if running[prompt][0] in done]:
                    yield from zip(places, itertools.repeat(future.result()))

        with ThreadPoolExecutor(self._at_once) as pool:
            try:
                for place, prompt in enumerate(prompts):
                    if prompt in running:
                        running[prompt][1].append(place)
                    elif answer := self.kept(prompt):
                        yield place, answer
                    else:
                        running[prompt] = pool.submit(self._answer, prompt, stopping), [place]
                        yield from arrivals(self._at_once - 1 if self._has_answered else 0)
                yield from arrivals(0)
            finally:
                stopping.set()  # The pool waits for the requests that are under way, whose answers are then kept.

    def key(self, prompt: str) -> str:
        """A digest of all that the answer depends on."""
        return identity.digest([self.digest, prompt])

    def _answer(self, prompt: str, stopping: threading.Event) -> Answer:
        """An error may be of one text or of all. Many in a row end the job, unless those texts have failed before."""
        answer, message = self._request(prompt, stopping)
        is_new = self._kept.get(key := self.key(prompt)) is None
        self._kept.keep(key, answer)
        if message and is_new and answer.problem in (FAILED, REJECTED):
            self._failures += 1
            if self._failures >= _MOST_FAILURES:
                raise self._error("has refused every request of late", message, "The answers so far are kept.")
        if message and answer.problem not in self._reported:
            self._reported.add(answer.problem)
            logger.warning("%s did not answer for a text (%s).", self.name, redaction.hidden(message)[:300])
        return answer

    def _request(self, prompt: str, stopping: threading.Event) -> tuple[Answer, str]:
        """The answer, and the server's message if it failed. No token limit is sent: reasoning would use it up."""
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
        if status < 500:
            cure = "Check OPENAI_BASE_URL." if not status else "Check your account's balance and limits."
            raise self._error("does not answer", message, f"{cure} The answers so far are kept.")
        return Answer("", FAILED), message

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
        """Why the server refused this text. A refusal that would meet every text ends the job instead."""
        is_of_it = _OF_THE_CONTENT.search(message)
        if status == 401 or _OF_THE_KEY.search(message) or (status == 403 and not (self._has_answered or is_of_it)):
            raise self._error("does not accept the key", message, "Set OPENAI_API_KEY to one that may use it.")
        if status == 402:
            raise self._error("asks for payment", message, "Check your account's balance. The answers so far are kept.")
        if status in (404, 405) or _OF_THE_MODEL.search(message):
            raise self._error("was not found", message, "Check the name, and OPENAI_BASE_URL, which often ends in /v1.")
        if status == 413 or _OF_THE_LENGTH.search(message):
            return Answer("", TOO_LONG)
        return Answer("", REFUSED if is_of_it else REJECTED)

    def _connected(self) -> Any:
        if self._client is None:
            try:
                import openai
            except ImportError:
                raise UsageError(f'{self.name} needs a client. Install it with: pip install ".[remote]"') from None
            if not (key := os.environ.get("OPENAI_API_KEY", "").strip()) and self.address == _OPENAI:
                raise UsageError(f"{self.name} needs OPENAI_API_KEY or, for another server, OPENAI_BASE_URL.")
            if not (key.isascii() and key.isprintable()):
                raise UsageError("OPENAI_API_KEY has a character that no key has, such as a curly quote. Set it again.")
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
        REFUSED: choice.finish_reason == "content_filter"
        or getattr(choice.message, "refusal", None)
        or _DECLINING.match(text),
        FAILED: choice.finish_reason in ("abort", "error", "insufficient_system_resource"),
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
