"""What the APIs share: the protocol that each one fills, and a call through its SDK."""

import asyncio
import json
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import aiohttp
import httpx2

from evalclimb.engine.models.apis import CHAT, MESSAGES, Api
from evalclimb.engine.models.dialect import Dialect
from evalclimb.engine.models.faults import deadline_s, http_fault, stream_fault
from evalclimb.engine.models.model import Exchange, Json, Prompt, Reply, ToolUse, Usage
from evalclimb.engine.models.names import served_name
from evalclimb.engine.models.stops import known_stop, stop_reason
from evalclimb.ground.base.conversation import Message, ToolCall
from evalclimb.ground.base.errors import (
    CallError,
    CallTimeoutError,
    EvalclimbError,
    InputError,
    ServiceError,
    TransientError,
)
from evalclimb.ground.base.files import Attachment
from evalclimb.ground.base.keys import HIDDEN, SHORTEST_SECRET
from evalclimb.ground.spec.section import ModelSpec

BLANK_TURN = "[no text]"
_NO_SUCH_PATH = (404, 405)


class Connection(ABC):
    """An SDK's client for one address. The SDK's retries are off, because Prefect owns them."""

    sdk: Any
    """The SDK's module. Both name their errors alike."""
    api: Api
    key = "the cloud's credentials"
    """Where its key came from, for the message if that is refused."""

    def __init__(self, client: Any, silence_s: float) -> None:
        if client.base_url.scheme not in ("http", "https"):
            raise InputError(
                "A model's address must start with http:// or https://. Correct `base_url`, or "
                f"else {self.sdk.__name__.upper()}_BASE_URL."
            )
        self.client = client
        self.base_url = str(client.base_url).rstrip("/")
        self._silence_s = silence_s

    @abstractmethod
    def request(self, spec: ModelSpec, prompt: Prompt, max_tokens: int, dialect: Dialect) -> Json:
        """Returns the body of the request, before the user's own parameters."""

    @abstractmethod
    def _read(self, answer: Json) -> Reply:
        """Returns what an answer says, with the server's own name for why it ended."""

    def speaking(self, dialect: Dialect) -> "Connection":
        """Returns the connection to the API at this address that the dialect needs."""
        return self

    def reply(self, answer: Json, model: str, max_tokens: float = math.inf) -> Reply:
        """Reads an answer. Raises `LookupError`, `TypeError` or `ValueError` if it is not whole."""
        # A gateway that has already sent its status of 200 reports a failure in the body.
        for part in (answer, *(answer.get("choices") or ())[:1]):
            if part.get("error"):
                raise stream_fault(model, self._without_key(json.dumps({"error": part["error"]})))
        read = self._read(answer)
        reason = read.stop_reason
        if not known_stop(reason):
            if (self.api.usage(answer) or Usage()).output_tokens >= max_tokens:
                reason = "max_tokens"
            elif not (read.text or read.tool_uses):
                raise TransientError(f"{model} wrote nothing, and gave the reason {reason!r:.60}.")
        known = {
            "stop_reason": stop_reason(reason, bool(read.tool_uses)),
            "served_model": served_name(model, answer, self.base_url),
        }
        return read.model_copy(update=known)

    async def _post(self, exchange: Exchange) -> None:
        """Sends the request, and fills in the answer."""
        path, body = self.api.path, exchange.body
        response = await self.client.post(path, body=body, cast_to=httpx2.Response)
        exchange.answer = dict(response.json())

    async def send(self, exchange: Exchange) -> None:
        """Makes one call. Pings keep a stalled stream open, so the whole call has a deadline."""
        try:
            with self.classing_faults(exchange.body["model"]):
                async with asyncio.timeout(deadline_s(self._silence_s, exchange.max_tokens)):
                    await self._post(exchange)
        except EvalclimbError as fault:
            status = getattr(fault.__context__, "status_code", 200)
            was_sent = not _is_caused_by(fault.__context__, aiohttp.ClientConnectorError)
            exchange.lost = status == 200 and was_sent and isinstance(fault, CallError)
            if status in _NO_SUCH_PATH and (advice := await self._address_advice()):
                raise InputError(f"{exchange.body['model']}: {advice}") from None
            raise

    async def aclose(self) -> None:
        await self.client.close()

    @contextmanager
    def classing_faults(self, who: str) -> Iterator[None]:
        """Turns each way in which the SDK can fail into the error that says what to do.

        A server may echo the key, so it is hidden, and the SDK's own error stays out of tracebacks.
        """
        sdk = self.sdk
        broken = (sdk.APIError, httpx2.TransportError, aiohttp.ClientError, ValueError, LookupError)
        try:
            yield
        except EvalclimbError:
            raise
        except sdk.APIStatusError as error:
            detail = self._without_key(json.dumps(error.body) if error.body else error.message)
            if error.status_code == 200:
                raise stream_fault(who, detail) from None
            headers = error.response.headers
            raise http_fault(who, error.status_code, detail, headers, self.key) from None
        except (*broken, TimeoutError) as error:
            # OpenAI's SDK calls any broken connection a timeout, so the first cause decides.
            if _is_caused_by(error, TimeoutError):
                slow = f"{who} took longer than faults.silence_s allows."
                raise CallTimeoutError(slow) from None
            address, cause = self.client.base_url.netloc.decode(), error.__cause__ or error
            failure = f"The connection to {address} failed: {cause!r}"
            raise TransientError(self._without_key(failure)) from None
        except Exception as error:  # such as a cloud's missing credentials
            failure = f"Cannot call {who}: {type(error).__name__}: {error}"
            raise ServiceError(self._without_key(failure)) from None

    def _without_key(self, text: str) -> str:
        for name in ("api_key", "auth_token"):
            key = str(getattr(self.client, name, None) or "").strip()
            if len(key) >= SHORTEST_SECRET:
                text = text.replace(key, HIDDEN)
        return text

    async def _address_advice(self) -> str | None:
        """Looks for either API at this address, with empty requests that carry no key."""
        root = self.base_url.removesuffix(self.api.path).removesuffix("/v1")
        places = {
            "anthropic": (root, MESSAGES.path, "the Messages API"),
            "openai": (f"{root}/v1", CHAT.path, "OpenAI's Chat Completions API"),
        }
        async with httpx2.AsyncClient(timeout=5) as http:

            async def exists(url: str) -> bool:
                return (await http.post(url, json={})).status_code not in _NO_SUCH_PATH

            with suppress(httpx2.HTTPError):
                if await exists(self.base_url + self.api.path):
                    return None
                for provider in sorted(places, key=lambda name: places[name][1] != self.api.path):
                    base_url, path, api = places[provider]
                    if await exists(base_url + path):
                        return (
                            f"the server at {self.base_url} speaks {api}, at {base_url}{path}. "
                            f"Set `provider: {provider}` and `base_url: {base_url}`."
                        )
        return None


def valid_turns(prompt: Prompt) -> list[Message]:
    """Returns the conversation as APIs accept it: the user opens it, and no turn is blank.

    An app with no tools reads the calls of earlier turns as text.
    """
    turns: Sequence[Message] = prompt.messages
    if turns[0].role != "user":
        turns = [Message(role="user"), *turns]
    return [turn if turn.tool_calls and prompt.tools else _as_text(turn) for turn in turns]


def system_turns(prompt: Prompt, dialect: Dialect, text_type: str) -> list[Json]:
    """Returns the system prompt for OpenAI's APIs, marked as the prefix that calls share."""
    if not prompt.system.strip():
        return []
    mark = {"prompt_cache_breakpoint": {"mode": "explicit"}}
    marked = [{"type": text_type, "text": prompt.system, **mark}]
    return [{"role": "system", "content": marked if dialect.breakpoints else prompt.system}]


def cache_options(prompt: Prompt, dialect: Dialect) -> Json:
    """OpenAI charges for caching each whole request, which only a tool loop would read again."""
    is_wasted = dialect.breakpoints and not prompt.tools
    return {"prompt_cache_options": {"mode": "explicit"}} if is_wasted else {}


def content_of(
    turn: Message, as_block: Callable[[Attachment], Json], text_type: str = "text"
) -> str | list[Json]:
    """Returns a turn's text, or if it has attachments, its content blocks in their order."""
    if not turn.attachments:
        return turn.text
    parts = (part for part in turn.parts() if not isinstance(part, str) or part.strip())
    return [
        {"type": text_type, "text": it} if isinstance(it, str) else as_block(it) for it in parts
    ]


def earlier_uses(turn: int, message: Message) -> list[ToolUse]:
    """Returns the calls of a logged turn as if the model had just asked for them."""
    return [
        ToolUse(
            id=f"earlier_{turn}_{number}",
            name=re.sub(r"[^\w-]", "_", call.name, flags=re.ASCII)[:64] or "tool",
            arguments=call.arguments if isinstance(call.arguments, dict) else {},
        )
        for number, call in enumerate(message.tool_calls)
    ]


def result_text(call: ToolCall) -> str:
    """Returns a tool's result. The APIs refuse an error that says nothing."""
    text = call.result or ""
    return text if text.strip() else "The tool failed." if call.is_error else ""


def _as_text(message: Message) -> Message:
    if (message.text.strip() or message.attachments) and not message.tool_calls:
        return message
    calls = [
        f"[called {call.name} with {json.dumps(call.arguments)}: {call.result or ''}]"
        for call in message.tool_calls
    ]
    text = "\n".join(filter(str.strip, [message.text, *calls]))
    return Message(role=message.role, text=text or BLANK_TURN)


def _is_caused_by(error: BaseException | None, kind: type[Exception]) -> bool:
    while error and not isinstance(error, kind):
        error = error.__cause__
    return error is not None
