"""The client of an OpenAI-compatible endpoint, which may be slow, busy or down."""

import asyncio
import re
import time
from collections.abc import Callable
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Annotated, Any, Literal, Self, TypeVar, get_args

import httpx
import msgspec
from prometheus_client import Gauge

from stream.errors import SurpriseError
from stream.lessons.prompts import Prompt, Purpose
from stream.runtime.probes import counter
from stream.settings.services import LlmSettings

# unusable: a reply, but not an answer. refused: this request is at fault. unavailable: worth another try.
FailureKind = Literal["unusable", "refused", "unavailable"]

_LONGEST_REPLY_BYTES = 1024 * 1024
_LONGEST_RETRY_AFTER = 3600
_TRANSIENT = (408, 409, 425, 429)
_ASKS_FOR_NEW_LIMIT = re.compile(r"\b[Uu]se \W?max_completion_tokens")
_FIXES = {401: "check llm_key", 403: "check llm_key", 404: "check llm_model, and the /v1 of llm_url"}
_FIRST_BACKOFF_SECONDS = 0.25
_LONGEST_BACKOFF_SECONDS = 15
# One question that always fails may itself be at fault. Two in a row mean that the endpoint is down.
_GIVEN_UP_WHEN_DOWN = 2

_Answer = TypeVar("_Answer")

_PURPOSES, _RESULTS = get_args(Purpose), ("ok", *get_args(FailureKind))
_CALLS = counter("surprise_llm_calls", "Requests sent to the LLM.", purpose=_PURPOSES, result=_RESULTS)
_TOKENS = counter(
    "surprise_llm_tokens",
    "Tokens that the LLM says it used.",
    purpose=_PURPOSES,
    kind=("prompt", "completion"),
)
_AVAILABLE = Gauge("surprise_llm_available", "0 while the last request found the LLM away or busy.")
_AVAILABLE.set(1)


class NoAnswerError(SurpriseError):
    def __init__(self, failure: FailureKind, why: str, retry_after: float = 0) -> None:
        super().__init__(why)
        self.failure, self.retry_after = failure, retry_after


class MisconfiguredError(NoAnswerError):
    """Every request will fail until a setting is fixed."""


class InterruptedAskError(Exception):
    """The process began to stop before this question was sent."""


class _Usage(msgspec.Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class _Part(msgspec.Struct):
    type: str = "text"
    text: Any = None


class _Message(msgspec.Struct):
    content: str | list[_Part] | None = None

    def text(self) -> str:
        """Return the message's text, without any parts that hold the model's thinking."""
        if isinstance(self.content, list):
            return "".join(
                each.text for each in self.content if each.type == "text" and isinstance(each.text, str)
            )
        return self.content or ""


class _Choice(msgspec.Struct):
    message: _Message
    finish_reason: str | None = None


class _Completion(msgspec.Struct):
    choices: Annotated[list[_Choice], msgspec.Meta(min_length=1)]
    usage: _Usage | None = None


class _Endpoint:
    def __init__(self, settings: LlmSettings) -> None:
        if not settings.llm_url or not settings.llm_model:
            raise SurpriseError(
                "an LLM needs both SURPRISE_LLM_URL, such as http://127.0.0.1:8080/v1, and SURPRISE_LLM_MODEL"
            )
        self._settings, self.model = settings, settings.llm_model
        self._key = settings.llm_key.get_secret_value() if settings.llm_key else ""
        # Some servers ignore max_completion_tokens, so it is sent only to one that refuses max_tokens.
        self._limit_name = "max_tokens"
        trusted = httpx.create_ssl_context()
        trusted.load_default_certs()
        # It follows no redirect, so episodes go to the host that was named and no further.
        self.client = httpx.AsyncClient(
            headers={"Authorization": f"Bearer {self._key}"} if self._key else None,
            verify=trusted,
            timeout=None,
            limits=httpx.Limits(max_connections=settings.llm_concurrency),
        )

    async def request(self, question: Prompt[Any]) -> _Completion:
        """Make one attempt, or raise NoAnswerError."""
        url, seconds, body = self._settings.llm_url, self._settings.llm_timeout_seconds, self._body(question)
        try:
            # The client's own time-out is for each read, which a trickling reply never reaches.
            async with asyncio.timeout(seconds):
                response = await self.client.post(
                    f"{url}/chat/completions",
                    content=msgspec.json.encode(body),
                    headers={"Content-Type": "application/json"},
                )
        except TimeoutError:
            raise NoAnswerError("unavailable", f"the LLM gave no reply in {seconds:g} s") from None
        except (httpx.HTTPError, httpx.InvalidURL, OSError) as error:
            why = f"cannot reach the LLM at {url} ({type(error).__name__})"
            raise NoAnswerError("unavailable", why) from None
        if not response.is_success:
            raise self._explain(response, body)
        if len(response.content) <= _LONGEST_REPLY_BYTES:
            with suppress(ValueError, RecursionError):
                return msgspec.json.decode(response.content, type=_Completion)
        raise NoAnswerError("unusable", "the LLM's reply is not a chat completion")

    def read(self, question: Prompt[_Answer], choice: _Choice) -> _Answer:
        """Return the answer in a reply, or raise NoAnswerError."""
        try:
            return question.read(choice.message.text())
        except ValueError as error:
            why = f"the LLM's reply is not what was asked for: {error}"
        if choice.finish_reason == "length":
            body = self._body(question)
            limit = body.get("max_tokens") or body.get("max_completion_tokens")
            reached = f"the token limit of {limit}" if limit else "its own token limit"
            why = f"the LLM reached {reached} before it had answered; raise max_tokens in llm_options"
        raise NoAnswerError("unusable", why)

    def _body(self, question: Prompt[Any]) -> dict[str, Any]:
        schema = {"name": question.purpose, "schema": question.reply_schema}
        ours = {
            "temperature": 0,
            "max_tokens": question.max_tokens,
            "response_format": {"type": "json_schema", "json_schema": schema},
        }
        options = ours | self._settings.llm_options
        sent = {name: value for name, value in options.items() if name not in ours or value is not False}
        if "max_tokens" in sent:
            sent.setdefault(self._limit_name, sent.pop("max_tokens"))
        return {"model": self.model, "messages": question.messages, **sent}

    def _explain(self, response: httpx.Response, sent: dict[str, Any]) -> NoAnswerError:
        status = response.status_code
        why = f"the LLM answered {status}"
        if status in _FIXES or status < 400:
            # Without the server's words, which may quote part of the key.
            fix = _FIXES.get(status, "set llm_url to where it leads")
            return MisconfiguredError("refused", f"{why}; {fix}")
        said = ""
        with suppress(ValueError, RecursionError, AttributeError):
            reply = response.json()
            said = str(reply.get("error", reply).get("message", ""))
        said = said.replace(self._key, "***") if self._key else said
        why += f": {said[:200]}" if said else ""
        if status == 400 and _ASKS_FOR_NEW_LIMIT.search(said) and "max_tokens" in sent:
            self._limit_name = "max_completion_tokens"
            return NoAnswerError("unavailable", why)
        if status >= 500 or status in _TRANSIENT:
            return NoAnswerError("unavailable", why, _seconds_in(response.headers.get("retry-after", "")))
        return NoAnswerError("refused", why)


def _seconds_in(retry_after: str) -> float:
    """Read a Retry-After header, which is a number of seconds or a date."""
    seconds = 0.0
    try:
        seconds = float(retry_after)
    except ValueError:
        with suppress(ValueError, OverflowError):
            seconds = parsedate_to_datetime(retry_after).timestamp() - time.time()
    return min(seconds, _LONGEST_RETRY_AFTER) if seconds > 0 else 0


class Llm:
    """Use it with `async with`. Its callers share one limit on concurrency, and one Retry-After."""

    def __init__(
        self,
        settings: LlmSettings,
        on_failure: Callable[[Purpose, str], object] = lambda *_: None,
        stopping: asyncio.Event | None = None,
    ) -> None:
        """`on_failure` is told why a request failed, unless the one before failed likewise.

        Nothing more is sent once `stopping` is set. Requests under way are paid for, so they finish.
        """
        self._endpoint, self._settings, self._on_failure = _Endpoint(settings), settings, on_failure
        self.model = self._endpoint.model
        self._slots = asyncio.Semaphore(settings.llm_concurrency)
        self._stopping = stopping or asyncio.Event()
        self._quiet_until = self._next_probe = 0.0
        self._given_up = 0
        self._last_failure = self._reported = ""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._endpoint.client.aclose()

    @property
    def is_resting(self) -> bool:
        """Say whether the endpoint's Retry-After is still in force."""
        return time.monotonic() < self._quiet_until

    @property
    def is_down(self) -> bool:
        return self._given_up >= _GIVEN_UP_WHEN_DOWN

    async def ask(self, question: Prompt[_Answer]) -> _Answer:
        """Return the answer, or raise NoAnswerError. Retry unless the endpoint is down."""
        if self.is_down:
            return await self._probe(question)
        deadline, backoff = time.monotonic() + self._settings.llm_retry_seconds, _FIRST_BACKOFF_SECONDS
        while self._quiet_until <= deadline:
            await self._sleep(self._quiet_until - time.monotonic())
            try:
                return await self.ask_once(question)
            except NoAnswerError as error:
                if error.failure != "unavailable":
                    raise
            if time.monotonic() + backoff > deadline:
                break
            await self._sleep(backoff)
            backoff = min(2 * backoff, _LONGEST_BACKOFF_SECONDS)
        self._given_up += 1
        raise NoAnswerError("unavailable", self._last_failure)

    async def ask_once(self, question: Prompt[_Answer]) -> _Answer:
        """Send at most one request."""
        async with self._slots:
            if self._stopping.is_set():
                raise InterruptedAskError
            if self.is_resting:
                raise NoAnswerError("unavailable", self._last_failure)
            usage = _Usage()
            try:
                reply = await self._endpoint.request(question)
                usage = reply.usage or usage
                answer = self._endpoint.read(question, reply.choices[0])
            except NoAnswerError as error:
                self._note(question.purpose, usage, error)
                raise
            self._note(question.purpose, usage, None)
            return answer

    async def _probe(self, question: Prompt[_Answer]) -> _Answer:
        """Let an occasional question test whether the endpoint is back, and fail the others at once."""
        if time.monotonic() < self._next_probe:
            raise NoAnswerError("unavailable", self._last_failure)
        self._next_probe = float("inf")
        try:
            return await self.ask_once(question)
        finally:
            pause = min(self._settings.llm_retry_seconds, _LONGEST_BACKOFF_SECONDS)
            self._next_probe = time.monotonic() + pause

    def _note(self, purpose: Purpose, usage: _Usage, error: NoAnswerError | None) -> None:
        result, why = (error.failure, str(error)) if error else ("ok", "")
        if error and result == "unavailable":
            self._last_failure = why
            if error.retry_after:
                self._quiet_until = max(self._quiet_until, time.monotonic() + error.retry_after)
        else:
            self._given_up = 0
        if why and why != self._reported:
            self._on_failure(purpose, why)
        self._reported = why
        _CALLS.labels(purpose, result).inc()
        _TOKENS.labels(purpose, "prompt").inc(max(usage.prompt_tokens or 0, 0))
        _TOKENS.labels(purpose, "completion").inc(max(usage.completion_tokens or 0, 0))
        _AVAILABLE.set(result != "unavailable")

    async def _sleep(self, seconds: float) -> None:
        if seconds > 0:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stopping.wait(), seconds)
