"""Prompts and replies in the shape of the Messages API."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, field_validator

from evalclimb.conversation import Message, ToolCall
from evalclimb.models.model import Prompt
from evalclimb.spec.section import ModelSpec

Json = dict[str, Any]


class WireUsage(BaseModel):
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None


class WireMessage(BaseModel):
    """The parts of a reply that evalclimb reads. A server other than Claude's may omit some."""

    model: str | None = None
    content: list[Json] | None = None
    stop_reason: str | None = None
    usage: WireUsage | None = None

    @field_validator("content")
    @classmethod
    def _check_tool_uses(cls, blocks: list[Json] | None) -> list[Json] | None:
        for block in blocks or ():
            if block.get("type") == "tool_use" and not block.keys() >= {"id", "name", "input"}:
                raise ValueError("a tool use lacks its id, name or input")
        return blocks

    @property
    def text(self) -> str:
        blocks = self.content or ()
        return "".join(block.get("text") or "" for block in blocks if block.get("type") == "text")


def request_body(spec: ModelSpec, prompt: Prompt, tools: Sequence[Json] = ()) -> Json:
    body: Json = {
        "model": spec.model,
        "max_tokens": prompt.max_tokens,
        "messages": _messages(prompt.messages, with_tools=bool(tools)),
    }
    if prompt.system.strip():
        cached = {"type": "ephemeral"}
        body["system"] = [{"type": "text", "text": prompt.system, "cache_control": cached}]
    if tools:
        body["tools"] = list(tools)
    config: Json = {"effort": spec.effort} if spec.effort else {}
    if schema := _label_schema(prompt.labels) if prompt.labels else prompt.json_schema:
        config["format"] = {"type": "json_schema", "schema": schema}
    return body | {"output_config": config} if config else body


def label_of(text: str) -> str:
    """Unwraps a label. A server that ignores structured output gives plain text, which stays."""
    with suppress(ValueError, KeyError, TypeError):
        return str(json.loads(text)["label"])
    return text


def tool_result(call_id: str, call: ToolCall) -> Json:
    return {
        "type": "tool_result",
        "tool_use_id": call_id,
        "content": call.result or "",
        "is_error": call.is_error,
    }


def _label_schema(labels: Sequence[str]) -> Json:
    return {
        "type": "object",
        "properties": {"label": {"type": "string", "enum": list(labels)}},
        "required": ["label"],
        "additionalProperties": False,
    }


def _messages(messages: Sequence[Message], with_tools: bool) -> list[Json]:
    wire: list[Json] = []
    for turn, message in enumerate(messages):
        if message.tool_calls and with_tools:
            wire += _tool_exchange(turn, message)
        elif text := _as_text(message):
            wire.append({"role": message.role, "content": text})
    return wire


def _tool_exchange(turn: int, message: Message) -> list[Json]:
    calls = {f"earlier_{turn}_{number}": call for number, call in enumerate(message.tool_calls)}
    blocks: list[Json] = [{"type": "text", "text": message.text}] if message.text.strip() else []
    for call_id, call in calls.items():
        arguments = call.arguments if isinstance(call.arguments, dict) else {}
        blocks.append({"type": "tool_use", "id": call_id, "name": call.name, "input": arguments})
    results = [tool_result(call_id, call) for call_id, call in calls.items()]
    return [{"role": "assistant", "content": blocks}, {"role": "user", "content": results}]


def _as_text(message: Message) -> str:
    """An app with no tools reads the calls of earlier turns as text."""
    calls = [
        f"[called {call.name} with {json.dumps(call.arguments)}: {call.result or ''}]"
        for call in message.tool_calls
    ]
    return "\n".join(filter(None, [message.text, *calls]))
