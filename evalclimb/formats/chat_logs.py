"""Anthropic and OpenAI logs: each record is a list of messages, or a request with its response."""

from typing import Any

from evalclimb.formats.conversation import Conversation, Format, OneByOne, as_object
from evalclimb.formats.exchange import read_exchange, request_of, response_of
from evalclimb.formats.fields import as_text
from evalclimb.formats.record import Record


def _read(record: Record) -> Conversation:
    data = as_object(record)
    return read_exchange(record.place, data, response_of(data))


def _is_anthropic(data: dict[str, Any]) -> bool:
    request, messages = request_of(data)
    is_response = data.get("type") == "message" and "stop_reason" in data
    is_claude = "claude" in as_text(request.get("model")) or "system" in request
    return is_response or (bool(messages) and (is_claude or '"tool_use"' in as_text(messages)))


def _is_openai(data: dict[str, Any]) -> bool:
    return bool(request_of(data)[1]) or data.get("object") == "chat.completion"


ANTHROPIC_MESSAGES = Format("anthropic_messages", "transcript", _is_anthropic, OneByOne(_read))
OPENAI_CHAT = Format("openai_chat", "transcript", _is_openai, OneByOne(_read))
