"""One call through the SDK, with each way in which it can fail."""

import json
from typing import Any

import aiohttp
import anthropic
import httpx2
from pydantic import ValidationError

from evalclimb.errors import CallTimeoutError, InputError, ServiceError, TransientError
from evalclimb.models.faults import http_fault
from evalclimb.models.sdk.frames import Answer, ClientSettings
from evalclimb.models.wire import Json, WireMessage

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


class SdkCaller:
    def __init__(self, settings: ClientSettings) -> None:
        self._provider = settings.provider
        self._client = _open_client(settings)
        # A cloud's client rewrites the path, so must get it bare.
        origin = str(self._client.base_url).rstrip("/") if self._provider == "anthropic" else ""
        self._address = f"{origin}/v1/messages"

    async def aclose(self) -> None:
        await self._client.close()

    async def call(self, body: Json) -> Answer:
        answer, model = Answer(), body["model"]
        try:
            await self._send(body, answer)
        except anthropic.APIStatusError as error:
            detail = json.dumps(error.body) if error.body else error.message
            answer.error = http_fault(model, error.status_code, detail, error.response.headers)
            answer.lost = error.status_code == 200
        except (anthropic.APITimeoutError, httpx2.TimeoutException, TimeoutError):
            answer.error = CallTimeoutError(f"{model} sent nothing within faults.silence_s.")
            answer.lost = True
        except _BROKEN_CONNECTION as error:
            address, cause = self._client.base_url.netloc.decode(), error.__cause__ or error
            answer.error = TransientError(f"The connection to {address} failed: {cause!r}")
            answer.lost = not _never_connected(error)
        except ImportError as error:
            extra = f"pip install '.[{self._provider}]'"
            answer.error = InputError(f"{error}. Run `{extra}` in evalclimb's folder.")
        except ValidationError:
            answer.message = None
        except Exception as error:
            answer.error = ServiceError(f"Cannot call {model}: {type(error).__name__}: {error}")
        return answer

    async def _send(self, body: Json, answer: Answer) -> None:
        if shape := body.get("output_config", {}).get("format"):
            shape["schema"] = anthropic.transform_schema(shape["schema"])
        if body["max_tokens"] <= MAX_UNSTREAMED_TOKENS:
            # `messages.create` spends over a third of its CPU on typed objects and on the address.
            response = await self._client.post(self._address, body=body, cast_to=httpx2.Response)
            answer.message = WireMessage.model_validate_json(response.content)
            return
        snapshot = None
        async with self._client.messages.stream(**body) as stream:
            try:
                async for _ in stream:
                    snapshot = stream.current_message_snapshot
            finally:
                if snapshot:
                    answer.message = WireMessage.model_validate(snapshot.to_dict(mode="json"))


def _open_client(settings: ClientSettings) -> Any:
    """The SDK's retries are off, because Prefect owns them."""
    model, silence_s = settings.model, settings.silence_s
    options: Json = {
        "max_retries": 0,
        "timeout": anthropic.Timeout(silence_s, connect=min(10, silence_s)),
        "base_url": settings.base_url,
        "http_client": anthropic.DefaultAioHttpClient(),
    }
    try:
        if settings.provider == "bedrock":
            return anthropic.AsyncAnthropicBedrock(**options)
        if settings.provider == "vertex":
            return anthropic.AsyncAnthropicVertex(**options)
        client = _Anthropic(api_key=settings.api_key, **options)
    except (ValueError, anthropic.AnthropicError, httpx2.InvalidURL) as error:
        raise InputError(f"{model} on {settings.provider}: {error}") from None
    if client.base_url.scheme not in ("http", "https"):
        raise InputError(
            f"{model}: its address must start with http:// or https://. "
            "Correct `base_url`, or else ANTHROPIC_BASE_URL."
        )
    if not (client.api_key or client.auth_token or client.credentials):
        raise ServiceError(
            f"{model} needs a key. Set ANTHROPIC_API_KEY (to any text, for a server that "
            "checks none), or name a `local:` model."
        )
    return client


def _never_connected(error: BaseException | None) -> bool:
    while error and not isinstance(error, aiohttp.ClientConnectorError):
        error = error.__cause__
    return error is not None
