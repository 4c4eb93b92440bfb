"""A logged request and its response, in the Messages, Chat Completions or Responses API."""

from typing import Any

from evalclimb.formats.columns import as_answers
from evalclimb.formats.conversation import Conversation
from evalclimb.formats.feedback import record_tags
from evalclimb.formats.fields import as_text, as_time, field, first, unpacked
from evalclimb.formats.messages import Chat, role_of
from evalclimb.formats.payloads import answered
from evalclimb.formats.record import BadRecordError
from evalclimb.formats.streams import reassembled

THREAD_NAMES = ("conversation_id", "thread_id", "session_id", "chat_id")
_LISTS = ("messages", "conversation", "conversations", "traj", "trajectory", "transcript", "turns")
_REQUESTS = ("request", "request_body", "params", "body", "kwargs")
_RESPONSES = ("response", "response_body", "completion", "output")
_UNFINISHED = {"max_tokens", "pause_turn", "refusal", "length", "content_filter"}
_UNFINISHED |= {"model_context_window_exceeded"}


def request_of(data: Any) -> tuple[dict[str, Any], list[Any]]:
    """The object that holds the chat's messages, and those; both empty if there is none."""
    if not isinstance(data, dict):
        return {}, []
    for key in _LISTS:
        messages = unpacked(field(data, key))
        if isinstance(messages, list) and any(map(role_of, messages)):
            return data, messages
    inner = unpacked(first(data, *_REQUESTS))
    if isinstance(inner, dict) and "model" in inner and (given := inner.get("input")):
        return inner, given if isinstance(given, list) else [given]
    return request_of(inner)


def response_of(data: dict[str, Any]) -> Any:
    response = unpacked(first(data, *_RESPONSES))
    body = first(response, "body") if isinstance(response, dict) else None
    return reassembled(unpacked(body or response))


def read_exchange(place: str, data: dict[str, Any], response: Any) -> Conversation:
    request, messages = request_of(data)
    if not messages:
        is_reply = role_of(data) == "assistant" or "choices" in data or response
        raise BadRecordError(
            "it is a response with no request, so there is no user input. Log both in one record"
            if is_reply
            else "it has no list of messages"
        )
    chat, tags = Chat().extend(messages), record_tags(data)
    if isinstance(response, dict) and response.get("error"):
        tags.append("logged:error")
    elif response:
        chat.extend(answered(response), "assistant")
        stop = as_text(first(response, "stop_reason", "choices.0.finish_reason"))
        tags += [f"logged:{stop}"] * (stop in _UNFINISHED)
    return Conversation(
        place=place,
        messages=chat.messages,
        thread=as_text(first(data, *THREAD_NAMES)),
        created_at=as_time(first(data, "timestamp", "created_at", "created")),
        tags=tuple(tags),
        answers=as_answers(field(data, "expected")),
        fields=data if request is data else request | data,
    )
