"""An OpenAI-compatible server, reached through the openai SDK."""

import os
import re
import threading
import time
from typing import Any
from urllib.parse import urlsplit

import openai

from lexiscope.jobs.descriptors.generation.replies import excerpt
from lexiscope.jobs.descriptors.generation.request import Request
from lexiscope.store.common.errors import LexiscopeError, UsageError
from lexiscope.store.common.reporting import Reporter

RETRIES = 5
_OPENAI_URL = "https://api.openai.com/v1"
_USUAL_KEY_VARIABLE = "OPENAI_API_KEY"
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_CONNECT_SECONDS = 10.0
# Local servers take dummy keys such as "ollama" or "anything", which may be words of a reply.
_SHORTEST_SECRET, _SHORTEST_SECRET_IN_REPLY = 8, 16
_ABOUT_THE_SCHEMA = re.compile("response_format|schema|structured", re.IGNORECASE)
_PLAIN_HEADER = re.compile(
    "host|connection|user-agent|authorization|(accept|content|x-stainless).*"
)


class NotSent(openai.OpenAIError):
    """The job is stopping. The SDK passes its own kind of error on without retrying."""


class Server:
    """Shared by the threads that ask. The SDK retries, and waits as `Retry-After` says."""

    def __init__(
        self, base_url: str | None, key_variable: str | None, timeout: float, reporter: Reporter
    ) -> None:
        usual_url = os.environ.get("OPENAI_BASE_URL") or _OPENAI_URL
        self._url = base_url or usual_url
        self.address, host = _address(self._url)
        self._is_openai = host == urlsplit(_OPENAI_URL).hostname or host.endswith(".api.openai.com")
        # The key for one server must not be sent to another, unless the user asks for that.
        self._trusted = host in _LOOPBACK or host == _address(usual_url)[1]
        self._has_key_option = key_variable is not None
        self._key_variable = key_variable or (_USUAL_KEY_VARIABLE if self._trusted else None)
        self._key = os.environ.get(self._key_variable or "", "").strip()
        self._timeout = timeout
        self._reporter = reporter
        self._takes_schema = True
        self._paused_until = 0.0
        self._noted: set[str] = set()
        self.stopping = threading.Event()  # once set, nothing more is sent, not even a retry

    def __enter__(self) -> "Server":
        if self._has_key_option and not self._key:
            # The name is not quoted, in case the user gave the key itself.
            raise LexiscopeError("--api-key-env takes the name of a variable that holds the key")
        if self._is_openai and not self._key:
            raise LexiscopeError(
                f"{self.address} needs an API key: {self._key_advice()}, or name another server "
                "with --base-url"
            )
        if not (self._key.isascii() and self._key.isprintable()):
            raise LexiscopeError(f"${self._key_variable} holds characters that no API key has")
        self._client = openai.OpenAI(
            base_url=self._url,
            api_key=self._key or "none",
            timeout=openai.Timeout(self._timeout, connect=min(self._timeout, _CONNECT_SECONDS)),
            max_retries=RETRIES,
            on_retry=self._on_retry,
            http_client=openai.DefaultHttpxClient(event_hooks={"request": [self._before_sending]}),
        )
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()

    def ask(self, request: Request) -> tuple[str, bool]:
        """The body of the response, and whether the schema was sent.

        Not `parse`: it raises on a cut-off or invalid reply, and that reply was paid for too.
        """
        with_schema = self._takes_schema
        try:
            raw = self._client.chat.completions.with_raw_response.create(
                **self._arguments(request, with_schema=with_schema)
            )
        except openai.APIStatusError as error:
            is_refusal = error.status_code != 429 and _ABOUT_THE_SCHEMA.search(_error_text(error))
            if with_schema and is_refusal:
                self._takes_schema = False
                self._note_once(f"{self.address} does not accept a JSON schema; asking without one")
                return self.ask(request)
            raise LexiscopeError(self._status_message(error, request)) from None
        except openai.APITimeoutError:
            raise LexiscopeError(
                f"{self.address} gave no reply within {self._timeout:g} s, {RETRIES + 1} times; "
                "check that it is running, or raise --timeout or lower --concurrency"
            ) from None
        except openai.APIError as error:
            raise LexiscopeError(
                f"cannot reach {self.address} ({self._redacted(str(error.__cause__ or error))}); "
                "check --base-url, and that the server is running"
            ) from None
        return self._redacted(raw.text, _SHORTEST_SECRET_IN_REPLY), with_schema

    def _arguments(self, request: Request, *, with_schema: bool) -> dict[str, Any]:
        schema = {"name": "descriptors", "strict": True, "schema": request.schema()}
        response_format = {"type": "json_schema", "json_schema": schema}
        # OpenAI's reasoning models refuse the older name, and some servers know no other.
        token_limit = "max_completion_tokens" if self._is_openai else "max_tokens"
        arguments = {
            "model": request.model,
            "messages": [{"role": "user", "content": request.prompt}],
            "temperature": request.temperature,
            token_limit: request.max_tokens,
            "response_format": response_format if with_schema else None,
        }
        return {name: value for name, value in arguments.items() if value is not None}

    def _status_message(self, error: openai.APIStatusError, request: Request) -> str:
        status = error.status_code
        if status in (401, 403):
            advice = f"check ${self._key_variable}" if self._key else self._key_advice()
            # The server's message is left out, since it may quote part of the key.
            return f"{self.address} denied access to {request.model!r} ({status}); {advice}"
        advice = {
            404: f"; check --llm, which is {request.model!r}, and that --base-url ends as the "
            "server expects, usually in /v1",
            429: "; the rate limit or the quota is used up, so wait, or lower --concurrency",
        }.get(status, "")
        message = excerpt(self._redacted(_error_text(error)))
        return f"{self.address} answered {status}: {message}{advice}"

    def _key_advice(self) -> str:
        if self._key_variable:
            return f"set ${self._key_variable}"
        return "name the variable that holds its key with --api-key-env"

    def _before_sending(self, outgoing: Any) -> None:
        # A rate limit that one request has met holds back all the others.
        while (pause := self._paused_until - time.monotonic()) > 0 and not self.stopping.is_set():
            self.stopping.wait(pause)
        if self.stopping.is_set():
            raise NotSent
        if not self._trusted:  # the SDK adds the organisation and more from the environment
            for name in [name for name in outgoing.headers if not _PLAIN_HEADER.fullmatch(name)]:
                del outgoing.headers[name]

    def _on_retry(self, retry: openai.RetryEvent) -> None:
        if retry.status_code == 429:
            self._paused_until = max(self._paused_until, time.monotonic() + retry.planned_delay)
        trouble = f"answered {retry.status_code}" if retry.status_code else "gave no answer"
        self._note_once(f"{self.address} {trouble}; waiting and trying again")

    def _note_once(self, message: str) -> None:
        if message not in self._noted:
            self._noted.add(message)
            self._reporter.note(message)

    def _redacted(self, text: str, shortest: int = _SHORTEST_SECRET) -> str:
        for secret in (self._key, urlsplit(self._url).password or ""):
            if len(secret) >= shortest:
                text = text.replace(secret, "[secret]")
        return text


def _error_text(error: openai.APIStatusError) -> str:
    message = error.body.get("message") if isinstance(error.body, dict) else None
    return str(message or error.response.text)


def _address(url: str) -> tuple[str, str]:
    """The URL without its password, and its host."""
    try:
        parts = urlsplit(url)
        is_web = parts.scheme in ("http", "https") and parts.port != 0
        if is_web and parts.hostname and not parts.query:
            host_and_port = parts.netloc.rpartition("@")[2]
            return f"{parts.scheme}://{host_and_port}{parts.path.rstrip('/')}", parts.hostname
    except ValueError:
        pass
    raise UsageError(
        "--base-url and $OPENAI_BASE_URL take a URL with no query, such as http://localhost:8080/v1"
    )
