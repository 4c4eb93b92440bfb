"""OpenAI's Responses API, for the models and the tools that Chat Completions refuses."""

from collections.abc import Sequence

import openai

from evalclimb.engine.models.apis import RESPONSES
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
from evalclimb.engine.models.structured import schema_of, strict_format
from evalclimb.ground.base.conversation import ToolCall
from evalclimb.ground.base.files import PDF, Attachment
from evalclimb.ground.spec.section import ModelSpec


class Responses(Connection):
    sdk = openai
    api = RESPONSES

    def request(self, spec: ModelSpec, prompt: Prompt, max_tokens: int, dialect: Dialect) -> Json:
        body: Json = {
            "model": spec.model,
            "max_output_tokens": max_tokens,
            "input": system_turns(prompt, dialect, "input_text") + _items(prompt),
            "store": False,  # OpenAI would otherwise keep each case for 30 days
        }
        if prompt.tools:
            body["tools"] = [_function(tool) for tool in prompt.tools]
            body["include"] = ["reasoning.encrypted_content"]  # a tool loop must pass it back
        if spec.effort:
            body["reasoning"] = {"effort": spec.effort}
        if schema := schema_of(prompt):
            body["text"] = {"format": {"type": "json_schema", **strict_format(schema)}}
        return body | cache_options(prompt, dialect)

    def _read(self, answer: Json) -> Reply:
        items = self.api.said(answer)
        messages = [item for item in items if item["type"] == "message"]
        calls = [item for item in items if item["type"] == "function_call"]
        # Commentary is what a model says on its way to the answer.
        final = [it for it in messages if it.get("phase") != "commentary"] or messages
        parts = [part for message in final for part in message["content"]]
        refusal = "".join(part["refusal"] for part in parts if part["type"] == "refusal")
        return Reply(
            text=refusal or "".join(it["text"] for it in parts if it["type"] == "output_text"),
            stop_reason="refusal" if refusal else self.api.stop_reason(answer) or "",
            tool_uses=tuple(
                ToolUse.written(it["call_id"], it["name"], it["arguments"]) for it in calls
            ),
            turn=tuple(items),
        )


def _items(prompt: Prompt) -> list[Json]:
    wire: list[Json] = []
    for number, turn in enumerate(valid_turns(prompt)):
        if content := content_of(turn, _attached, "input_text"):
            wire.append({"role": turn.role, "content": content})
        uses = earlier_uses(number, turn)
        wire += [*map(_call, uses), *_results(uses, turn.tool_calls)]
    for step in prompt.steps:
        wire += [*step.reply.turn, *_results(step.reply.tool_uses, step.calls)]
    return wire


def _attached(attachment: Attachment) -> Json:
    if attachment.media_type == PDF:
        return {"type": "input_file", "filename": attachment.name, "file_data": attachment.origin}
    return {"type": "input_image", "image_url": attachment.origin, "detail": "auto"}


def _call(use: ToolUse) -> Json:
    return {"type": "function_call", "call_id": use.id, "name": use.name, "arguments": use.as_json}


def _results(uses: Sequence[ToolUse], calls: Sequence[ToolCall]) -> list[Json]:
    return [
        {"type": "function_call_output", "call_id": use.id, "output": result_text(call)}
        for use, call in zip(uses, calls, strict=True)
    ]


def _function(tool: Json) -> Json:
    """This API's tools are strict by default, which would make optional parameters required."""
    described = {key: tool[key] for key in ("name", "description") if tool.get(key)}
    return {"type": "function", **described, "parameters": tool["input_schema"], "strict": False}
