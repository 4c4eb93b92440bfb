"""Claude, or any server that speaks the Messages API, through the Anthropic SDK."""

import json
from typing import Any

import aiohttp
import anthropic
import httpx2
from pydantic import ValidationError

from evalclimb.errors import CallTimeoutError, InputError, ServiceError, TransientError
from evalclimb.models.faults import http_fault
from evalclimb.models.ledger import Charge, Ledger
from evalclimb.models.model import Prompt, Reply, Usage
from evalclimb.models.prices import cost_usd, worst_usd
from evalclimb.models.spend import Role
from evalclimb.models.wire import Json, WireMessage, label_of, request_body
from evalclimb.project import Project
from evalclimb.spec.section import ModelSpec

# A longer reply streams, so that a slow model can be told from a dead connection.
MAX_UNSTREAMED_TOKENS = 4096
_BROKEN_CONNECTION = (
    anthropic.APIConnectionError,
    anthropic.APIResponseValidationError,
    httpx2.TransportError,
    aiohttp.ClientError,
    json.JSONDecodeError,
)


class _Anthropic(anthropic.AsyncAnthropic):
    def platform_headers(self) -> dict[str, str]:
        """The API needs no description of this machine, and each header costs CPU at each call."""
        return {}


def open_client(spec: ModelSpec, project: Project) -> Any:
    """The SDK's retries are off, because Prefect owns them."""
    access, silence_s = project.access, project.spec.faults.silence_s
    settings: Json = {
        "max_retries": 0,
        "timeout": anthropic.Timeout(silence_s, connect=min(10, silence_s)),
        "base_url": spec.base_url or access.base_url,
        "http_client": anthropic.DefaultAioHttpClient(),
    }
    try:
        if spec.provider == "bedrock":
            return anthropic.AsyncAnthropicBedrock(**settings)
        if spec.provider == "vertex":
            return anthropic.AsyncAnthropicVertex(**settings)
        key = access.api_key.get_secret_value() if access.api_key else None
        client = _Anthropic(api_key=key, **settings)
    except (ValueError, anthropic.AnthropicError, httpx2.InvalidURL) as error:
        raise InputError(f"{spec.model} on {spec.provider}: {error}") from None
    if client.base_url.scheme not in ("http", "https"):
        raise InputError(
            f"{spec.model}: its address must start with http:// or https://. "
            "Correct `base_url`, or else ANTHROPIC_BASE_URL."
        )
    if not (client.api_key or client.auth_token or client.credentials):
        raise ServiceError(
            f"{spec.model} needs a key. Set ANTHROPIC_API_KEY (to any text, for a server that "
            "checks none), or name a `local:` model."
        )
    return client


class Claude:
    def __init__(
        self, client: Any, spec: ModelSpec, role: Role, project: Project, ledger: Ledger
    ) -> None:
        self.spec = spec
        self._client = client
        self._role: Role = role
        self._prices = project.spec.prices
        self._ledger = ledger
        # A cloud's client rewrites the path, so must get it bare.
        origin = str(client.base_url).rstrip("/") if spec.provider == "anthropic" else ""
        self._address = f"{origin}/v1/messages"

    async def complete(self, prompt: Prompt) -> Reply:
        _, reply = await self.send(request_body(self.spec, prompt))
        return reply.model_copy(update={"text": label_of(reply.text)}) if prompt.labels else reply

    async def send(self, body: Json) -> tuple[list[Json], Reply]:
        """One metered call. A tool loop needs the content blocks, to pass them back."""
        model = self.spec.model
        capped = self._ledger.caps_money
        worst = worst_usd(model, body, self._prices, self.spec.provider) if capped else 0
        async with self._ledger.charge(self._role, model, lambda: worst) as charge:
            try:
                message = await self._call(body, charge)
            except anthropic.APIStatusError as error:
                charge.lost = error.status_code == 200
                detail = json.dumps(error.body) if error.body else error.message
                raise http_fault(model, error.status_code, detail, error.response.headers) from None
            except (anthropic.APITimeoutError, httpx2.TimeoutException, TimeoutError):
                charge.lost = True
                raise CallTimeoutError(f"{model} sent nothing within faults.silence_s.") from None
            except _BROKEN_CONNECTION as error:
                charge.lost = not _never_connected(error)
                address = self._client.base_url.netloc.decode()
                cause = error.__cause__ or error
                raise TransientError(f"The connection to {address} failed: {cause!r}") from None
            except ImportError as error:
                extra = f"pip install '.[{self.spec.provider}]'"
                raise InputError(f"{error}. Run `{extra}` in evalclimb's folder.") from None
            except anthropic.AnthropicError as error:
                raise ServiceError(f"Cannot call {model}: {error}") from None
            except ValidationError:
                message = None
            if not (message and message.stop_reason):
                charge.lost = True
                raise TransientError(f"The reply of {model} ended early, or was no message.")
        return message.content or [], Reply(
            text=message.text,
            stop_reason=message.stop_reason,
            served_model=message.model,
            usage=charge.usage or Usage(),
            cost_usd=charge.cost_usd,
        )

    async def _call(self, body: Json, charge: Charge) -> WireMessage | None:
        message = None
        if body["max_tokens"] <= MAX_UNSTREAMED_TOKENS:
            # `messages.create` spends over a third of its CPU on typed objects and on the address.
            response = await self._client.post(self._address, body=body, cast_to=httpx2.Response)
            message = WireMessage.model_validate_json(response.content)
            self._bill(message, charge)
            return message
        snapshot = None
        async with self._client.messages.stream(**body) as stream:
            try:
                async for _ in stream:
                    snapshot = stream.current_message_snapshot
            finally:  # a stream that breaks has still been paid for
                if snapshot:
                    message = WireMessage.model_validate(snapshot.to_dict(mode="json"))
                    self._bill(message, charge)
        return message

    def _bill(self, message: WireMessage, charge: Charge) -> None:
        if not message.usage:
            charge.cost_usd, charge.lost = None, True
            return
        charge.usage = Usage(
            input_tokens=message.usage.input_tokens or 0,
            output_tokens=message.usage.output_tokens or 0,
            cache_read_tokens=message.usage.cache_read_input_tokens or 0,
            cache_write_tokens=message.usage.cache_creation_input_tokens or 0,
        )
        charge.cost_usd = cost_usd(self.spec.model, charge.usage, self._prices, self.spec.provider)


def _never_connected(error: BaseException | None) -> bool:
    while error and not isinstance(error, aiohttp.ClientConnectorError):
        error = error.__cause__
    return error is not None
