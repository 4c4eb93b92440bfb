"""The rules of the Chat Completions API, and the ways in which its servers differ."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass

from tests.scripted.media import check_chat_media, media_tokens
from tests.scripted.openai_rules import OpenAi, is_recent
from tests.scripted.script import RejectedError, require, schemas_in, tokens_in

_FINISH_REASONS = {"end_turn": "stop", "max_tokens": "length", "refusal": "content_filter"}


@dataclass
class ChatApi:
    """As OpenAI's own, unless a test changes a field."""

    openai: OpenAi
    limit: str | None = None
    """The one name of the token limit that is known; else the old name, for all but `gpt-`."""
    honours_schemas: bool = True
    reports_usage: bool = True
    reasoning_in: str | None = None
    """A field of the message, or `content`."""
    ends_tool_calls_with: str = "tool_calls"
    is_cortex: bool = False
    """As Snowflake's: it refuses the limit's old name, and gives an empty finish reason."""
    thinking_tokens: int = 0
    """As Gemini's: they count against the limit and in the total, but not as the completion's."""
    context: int = 2**20
    cuts_prompts: bool = False
    """Ollama cuts a prompt to its context in silence. vLLM refuses a request that could pass it."""

    def check(self, request):
        body = request.body
        require(request.model and body.get("messages"), "model and messages are required")
        require(not body.keys() & {"system", "output_config"}, "Unrecognized request argument")
        self.openai.check(request)
        served = self.openai.served(request)
        if served.endswith(("-pro", "-codex")) and served.startswith("gpt-"):
            only = "This model is only supported in v1/responses and not in v1/chat/completions."
            raise RejectedError(only, 404)
        require(
            not (body.get("tools") and is_recent(served)) or body.get("reasoning_effort") == "none",
            f"Function tools with reasoning_effort are not supported for {served} in /v1/chat/"
            "completions. Use /v1/responses or set reasoning_effort to 'none'.",
        )
        require(
            self.cuts_prompts or body.get("max_tokens", 0) < self.context,
            f"'max_tokens' or 'max_completion_tokens' is too large: {body.get('max_tokens')}. "
            f"This model's maximum context length is {self.context} tokens",
        )
        if self.is_cortex:
            advice = "max_tokens is deprecated in favor of max_completion_tokens"
            require("max_tokens" not in body, advice)
        if self._limit_of(request) != "max_tokens":
            advice = "'max_tokens' is not supported with this model. Use 'max_completion_tokens'"
            require("max_tokens" not in body, f"Unsupported parameter: {advice} instead.")
        require(body.get("stream") or not body.get("stream_options"), "stream_options: no stream")
        check_chat_media(request)
        for tool in body.get("tools", ()):
            require(tool["function"]["parameters"]["type"] == "object", "tools: not an object")
        for schema in schemas_in(request.schema or {}):
            if schema.get("type") == "object":
                require(schema.get("additionalProperties") is False, "objects must be closed")
                require({*schema["required"]} == {*schema["properties"]}, "all must be required")
        asked = []
        for turn in body["messages"]:
            if turn["role"] == "tool":
                require(asked and asked.pop(0) == turn["tool_call_id"], "unexpected tool message")
                continue
            require(not asked, "each tool call needs its tool message")
            require(turn.get("content") or turn.get("tool_calls"), "a message has no content")
            asked = [_checked(call)["id"] for call in turn.get("tool_calls", ())]
        require(not asked, "each tool call needs its tool message")

    def answer(self, request, say):
        text, finish_reason = say.text, _FINISH_REASONS.get(say.stop_reason, say.stop_reason)
        limit = request.body.get(self._limit_of(request), 2**20)
        thought = min(self.thinking_tokens, limit)
        if tokens_in(text) >= limit - thought:
            text, finish_reason = text[: 4 * (limit - thought)], "length"
        message = {"role": "assistant", "content": text or None, "refusal": None}
        if self.reasoning_in == "content":
            message["content"] = f"<think>Hmm.</think>\n{text}"
        elif self.reasoning_in:
            message[self.reasoning_in] = "Hmm."
        if say.blocks:
            message["tool_calls"] = [_tool_call(block) for block in say.blocks]
            finish_reason = self.ends_tool_calls_with
        usage = say.usage or self._usage(request, text, thought)
        finish_reason = "" if self.is_cortex else finish_reason
        return {
            "id": "chatcmpl-scripted",
            "created": 1,
            "object": "chat.completion",
            "model": say.model or self.openai.served(request),
            "service_tier": self.openai.tier(request),
            "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
            "usage": usage if self.reports_usage else None,
        }

    def _limit_of(self, request):
        is_new = self.is_cortex or re.match(r"gpt-\d", self.openai.served(request))
        return self.limit or ("max_completion_tokens" if is_new else "max_tokens")

    def _usage(self, request, text, thought):
        """`prompt_tokens` includes the cached ones."""
        read = min(tokens_in(request.text) + media_tokens(request.body), self.context)
        return {
            "total_tokens": read + tokens_in(text) + 1 + thought,
            "prompt_tokens": read,
            "completion_tokens": tokens_in(text) + 1,
            "prompt_tokens_details": self.openai.cache_use(request, read),
        }


def chunks_of(request, completion):
    """Returns a stream's chunks. The usage comes only if asked for, in a chunk with no choice."""
    [choice] = completion["choices"]
    message = choice["message"]
    deltas = [{"role": "assistant", "content": ""}]
    deltas += [{"content": it} for it in re.findall(r"\s*\S+", message["content"] or "")]
    for index, call in enumerate(message.get("tool_calls", ())):
        written = call["function"]["arguments"]
        pieces = [call | {"function": call["function"] | {"arguments": ""}}]
        pieces += [{"function": {"arguments": it}} for it in (written[:3], written[3:])]
        deltas += [{"tool_calls": [piece | {"index": index}]} for piece in pieces]
    choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
    choices.append({"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]})
    chunk = completion | {"object": "chat.completion.chunk", "usage": None}
    chunks = [chunk | {"choices": [it]} for it in choices]
    if (request.body.get("stream_options") or {}).get("include_usage") and completion["usage"]:
        chunks.append(chunk | {"choices": [], "usage": completion["usage"]})
    return chunks


def _tool_call(block):
    """A script gives `input` as text to send arguments that do not parse."""
    written = block["input"] if isinstance(block["input"], str) else json.dumps(block["input"])
    function = {"name": block["name"], "arguments": written}
    return {"id": block["id"], "type": "function", "function": function}


def _checked(call):
    with suppress(ValueError, TypeError):
        json.loads(call["function"]["arguments"])
        return call
    raise RejectedError("the arguments of an earlier tool call are not JSON text")
