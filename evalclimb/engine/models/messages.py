"""The Messages API: Claude, directly or on a cloud, and any server that speaks as it does."""

import json
from collections.abc import Sequence
from typing import Any

import anthropic
import httpx2

from evalclimb.engine.models.apis import MESSAGES
from evalclimb.engine.models.connection import (
    Connection,
    content_of,
    earlier_uses,
    result_text,
    valid_turns,
)
from evalclimb.engine.models.dialect import Dialect
from evalclimb.engine.models.model import Exchange, Json, Prompt, Reply, ToolUse
from evalclimb.engine.models.names import identify
from evalclimb.engine.models.structured import schema_of, with_short_item_ends
from evalclimb.ground.base.conversation import ToolCall
from evalclimb.ground.base.errors import InputError, ServiceError, TransientError
from evalclimb.ground.base.files import PDF, Attachment
from evalclimb.ground.spec.section import ModelSpec

# A longer reply streams, so that a slow model can be told from a dead connection.
MAX_UNSTREAMED_TOKENS = 4096
OLD_BEDROCK_VERSION, LAST_TO_NEED_IT = "bedrock-2023-05-31", (4, 6)
FIRST_TO_CUT_ITEMS_SHORT = (5, 6)
# Lets the SDK's own OpenTelemetry tracing report the call.
_TRACED: Any = {"span_name": "anthropic.messages.create", "span_route": MESSAGES.path}


class _Anthropic(anthropic.AsyncAnthropic):
    def platform_headers(self) -> dict[str, str]:
        """The API needs no description of this machine, and each header costs CPU at each call."""
        return {}


class Messages(Connection):
    sdk = anthropic
    api = MESSAGES

    def __init__(
        self, provider: str, key: str | None, base_url: str | None, silence_s: float
    ) -> None:
        super().__init__(_open_client(provider, key, base_url, silence_s), silence_s)
        # A cloud's client rewrites the path, so must get it bare.
        self._address = (self.base_url if provider == "anthropic" else "") + MESSAGES.path

    def request(self, spec: ModelSpec, prompt: Prompt, max_tokens: int, dialect: Dialect) -> Json:
        body: Json = {"model": spec.model, "max_tokens": max_tokens, "messages": _messages(prompt)}
        if prompt.system.strip():
            cached = {"type": "ephemeral"}
            body["system"] = [{"type": "text", "text": prompt.system, "cache_control": cached}]
        if prompt.tools:
            body["tools"] = list(prompt.tools)
        version = identify(spec.model).version
        if spec.provider == "bedrock" and (version is None or version <= LAST_TO_NEED_IT):
            body["anthropic_version"] = OLD_BEDROCK_VERSION
        config: Json = {"effort": spec.effort} if spec.effort else {}
        if schema := schema_of(prompt):
            if version is None or version >= FIRST_TO_CUT_ITEMS_SHORT:
                schema = with_short_item_ends(schema)
            config["format"] = {"type": "json_schema", "schema": anthropic.transform_schema(schema)}
        return body | {"output_config": config} if config else body

    def _read(self, answer: Json) -> Reply:
        if "choices" in answer:
            raise InputError(
                f"The server at {self.base_url} answers in OpenAI's Chat Completions API. "
                "Set `provider: openai`."
            )
        if answer["stop_reason"] == "schema_enforcement_failed":
            raise TransientError("The reply did not fit its schema (schema_enforcement_failed).")
        blocks = answer.get("content") or []
        texts = [block.get("text") or "" for block in blocks if block["type"] == "text"]
        uses = [block for block in blocks if block["type"] == "tool_use"]
        # The API may send a blank text block, but refuses to be sent one.
        kept = [b for b in blocks if b["type"] != "text" or (b.get("text") or "").strip()]
        return Reply(
            text="".join(texts),
            stop_reason=answer["stop_reason"],
            tool_uses=tuple(
                ToolUse(id=u["id"], name=u["name"], arguments=u["input"]) for u in uses
            ),
            turn=({"role": "assistant", "content": kept},),
        )

    async def _post(self, exchange: Exchange) -> None:
        """Goes around `messages.create`, which spends a third of its CPU on typed objects."""
        body = exchange.body
        if exchange.max_tokens <= MAX_UNSTREAMED_TOKENS:
            response = await self.client.post(
                self._address, body=body, cast_to=httpx2.Response, options=_TRACED
            )
            exchange.answer = dict(response.json())
            return
        stream = await self.client.post(
            self._address,
            body=body | {"stream": True},
            cast_to=object,
            options=_TRACED,
            stream=True,
            stream_cls=anthropic.AsyncStream[object],
        )
        async with stream:
            if "json" in stream.response.headers.get("content-type", ""):  # it cannot stream
                exchange.answer = dict(json.loads(await stream.response.aread()))
                return
            answer: Json = {}
            async for event in stream:
                MESSAGES.add_event(answer, event)
                if event["type"] == "message_start":
                    exchange.answer = answer
                    exchange.on_begin()


def _open_client(provider: str, key: str | None, base_url: str | None, silence_s: float) -> Any:
    options: Json = {
        "max_retries": 0,
        "timeout": anthropic.Timeout(silence_s, connect=min(10, silence_s)),
        "base_url": base_url,
        "http_client": anthropic.DefaultAioHttpClient(),
    }
    try:
        if provider == "bedrock":
            return anthropic.AsyncAnthropicBedrock(**options)
        if provider == "vertex":
            return anthropic.AsyncAnthropicVertex(**options)
        client = _Anthropic(api_key=key, **options)
    except (ValueError, anthropic.AnthropicError, httpx2.InvalidURL) as error:
        raise InputError(f"provider: {provider}: {error}") from None
    if not (client.api_key or client.auth_token or client.credentials):
        raise ServiceError(
            "Claude needs a key. Set ANTHROPIC_API_KEY (to any text, for a server that checks "
            "none), set `provider: openai` for another kind of server, or name a `local:` model."
        )
    return client


def _messages(prompt: Prompt) -> list[Json]:
    wire: list[Json] = []
    for number, turn in enumerate(valid_turns(prompt)):
        if not turn.tool_calls:
            wire.append({"role": turn.role, "content": content_of(turn, _attached)})
            continue
        uses = earlier_uses(number, turn)
        blocks: list[Json] = [{"type": "text", "text": turn.text}] if turn.text.strip() else []
        blocks += [
            {"type": "tool_use", "id": u.id, "name": u.name, "input": u.arguments} for u in uses
        ]
        wire += [{"role": "assistant", "content": blocks}, _results(uses, turn.tool_calls)]
    for step in prompt.steps:
        wire += step.reply.turn
        if step.calls:
            wire.append(_results(step.reply.tool_uses, step.calls))
    return wire


def _attached(attachment: Attachment) -> Json:
    source = {"type": "base64", "media_type": attachment.media_type, "data": attachment.base64}
    return {"type": "document" if attachment.media_type == PDF else "image", "source": source}


def _results(uses: Sequence[ToolUse], calls: Sequence[ToolCall]) -> Json:
    blocks = [
        {
            "type": "tool_result",
            "tool_use_id": use.id,
            "content": result_text(call),
            "is_error": call.is_error,
        }
        for use, call in zip(uses, calls, strict=True)
    ]
    return {"role": "user", "content": blocks}
