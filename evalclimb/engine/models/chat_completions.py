"""The Chat Completions API: OpenAI, and the many servers that speak as it does.

Nothing is streamed, since servers differ in whether a stream reports its usage.
"""

import os
from collections.abc import Sequence

import httpx2
import openai

from evalclimb.engine.models.apis import CHAT, NEW_LIMIT, OLD_LIMIT
from evalclimb.engine.models.connection import (
    Connection,
    cache_options,
    content_of,
    earlier_uses,
    result_text,
    system_turns,
    valid_turns,
)
from evalclimb.engine.models.dialect import Dialect
from evalclimb.engine.models.model import Json, Prompt, Reply, ToolUse
from evalclimb.engine.models.responses import Responses
from evalclimb.engine.models.structured import schema_of, strict_format
from evalclimb.ground.base.conversation import ToolCall
from evalclimb.ground.base.errors import InputError, ServiceError
from evalclimb.ground.base.files import PDF, Attachment
from evalclimb.ground.spec.section import ModelSpec


class ChatCompletions(Connection):
    sdk = openai
    api = CHAT

    def __init__(
        self, provider: str, key: str | None, base_url: str | None, silence_s: float
    ) -> None:
        key = key or os.environ.get("OPENAI_API_KEY")
        base_url = base_url or os.environ.get("OPENAI_BASE_URL")
        if not (key or base_url):
            raise ServiceError(
                "OpenAI needs a key. Set OPENAI_API_KEY, or set `base_url` to a server of your own."
            )
        try:
            client = openai.AsyncOpenAI(
                api_key=key or "none",  # the SDK wants one, and a team's own server may check none
                base_url=base_url or None,
                max_retries=0,
                timeout=openai.Timeout(None, connect=min(10, silence_s)),
                http_client=openai.DefaultAioHttpClient(),
            )
        except (openai.OpenAIError, httpx2.InvalidURL) as error:
            raise InputError(f"provider: {provider}: {error}") from None
        super().__init__(client, silence_s)

    def speaking(self, dialect: Dialect) -> Connection:
        if not dialect.responses:
            return self
        responses = Responses(self.client, self._silence_s)
        responses.key = self.key
        return responses

    def request(self, spec: ModelSpec, prompt: Prompt, max_tokens: int, dialect: Dialect) -> Json:
        body: Json = {
            "model": spec.model,
            NEW_LIMIT if dialect.new_limit else OLD_LIMIT: max_tokens,
            "messages": system_turns(prompt, dialect, "text") + _messages(prompt),
        }
        if prompt.tools:
            body["tools"] = [_function(tool) for tool in prompt.tools]
        if spec.effort:
            body["reasoning_effort"] = spec.effort
        if schema := schema_of(prompt):
            body["response_format"] = {"type": "json_schema", "json_schema": strict_format(schema)}
        return body | cache_options(prompt, dialect)

    def _read(self, answer: Json) -> Reply:
        if answer.get("type") == "message":
            raise InputError(
                f"The server at {self.base_url} answers in the Messages API. "
                "Set `provider: anthropic`."
            )
        [message] = self.api.said(answer)
        turn = {key: value for key, value in message.items() if value not in (None, [])}
        uses = [_tool_use(number, call) for number, call in enumerate(turn.get("tool_calls", ()))]
        if uses:
            calls = zip(turn["tool_calls"], uses, strict=True)
            turn["tool_calls"] = [call | _tool_call(use) for call, use in calls]
        return Reply(
            text=turn.get("refusal") or _text(turn.get("content", "")),
            stop_reason="refusal" if turn.get("refusal") else self.api.stop_reason(answer) or "",
            tool_uses=tuple(uses),
            turn=(turn,),
        )


def _messages(prompt: Prompt) -> list[Json]:
    wire: list[Json] = []
    for number, turn in enumerate(valid_turns(prompt)):
        wire.append({"role": turn.role, "content": content_of(turn, _attached)})
        if uses := earlier_uses(number, turn):
            wire[-1]["tool_calls"] = [_tool_call(use) for use in uses]
            wire += _results(uses, turn.tool_calls)
    for step in prompt.steps:
        wire += [*step.reply.turn, *_results(step.reply.tool_uses, step.calls)]
    return wire


def _attached(attachment: Attachment) -> Json:
    if attachment.media_type == PDF:
        file = {"filename": attachment.name, "file_data": attachment.origin}
        return {"type": "file", "file": file}
    return {"type": "image_url", "image_url": {"url": attachment.origin}}


def _results(uses: Sequence[ToolUse], calls: Sequence[ToolCall]) -> list[Json]:
    return [
        {"role": "tool", "tool_call_id": use.id, "content": result_text(call)}
        for use, call in zip(uses, calls, strict=True)
    ]


def _function(tool: Json) -> Json:
    described = {key: tool[key] for key in ("name", "description") if tool.get(key)}
    return {"type": "function", "function": described | {"parameters": tool["input_schema"]}}


def _tool_use(number: int, call: Json) -> ToolUse:
    function = call["function"]
    call_id = call.get("id") or f"call_{number}"
    return ToolUse.written(call_id, function["name"], function.get("arguments"))


def _tool_call(use: ToolUse) -> Json:
    function = {"name": use.name, "arguments": use.as_json}
    return {"id": use.id, "type": "function", "function": function}


def _text(content: str | list[Json]) -> str:
    """Leaves out reasoning that comes as a part of its own."""
    if isinstance(content, str):
        return content
    return "".join(part["text"] for part in content if part["type"] == "text")
