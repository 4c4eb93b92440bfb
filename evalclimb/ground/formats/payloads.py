"""Finds the messages in what a call was given and gave back, whatever its provider or framework.

Every envelope hands its payloads to this module, as objects or as JSON in a string or a cell.
"""

import re
from typing import Any

from evalclimb.ground.base.conversation import Message
from evalclimb.ground.formats.blocks import is_block
from evalclimb.ground.formats.fields import (
    INPUTS,
    REPLIES,
    as_list,
    as_text,
    by_name,
    decoded,
    first,
    fold,
    is_empty,
    unpacked,
)
from evalclimb.ground.formats.messages import Chat, is_shorthand, role_named, role_of

HISTORIES = ("chathistory", "history", "messagehistory", "conversationhistory")
_HIDDEN = {"__REDACTED__", "<redacted>", "[REDACTED]", "REDACTED"}
# The person's own words come before `prompt`, which may be the app's template.
_ASKED = ["messages", "usermessage", "userquery", "userinput", "userprompt", "newmessage"]
_ASKED += ["input", "question", "query", *INPUTS, "querystr", "task", "contents", "parts"]
_ASKED += ["inputtext", "inputs", "kwargs", "args"]
_ALTERNATIVES = ("choices", "generations", "candidates")
_ANSWERED = [*_ALTERNATIVES, "messages", "output", "outputs", "answer", "finaloutput"]
_ANSWERED += ["finalanswer", "response", "reply", "result", "completion", "generation", "message"]
_ANSWERED += ["content", "text", "outputtext", "update"]
_ABOUT_A_RESPONSE = {*_ALTERNATIVES, "usage", "usagemetadata", "finishreason", "stopreason"}
_PAIR_QUESTIONS = ("user", "human", "user_content", "inputs", *INPUTS)
_PAIR_REPLIES = ("assistant", "ai", "bot", "answer", *REPLIES)
_IN_A_REQUEST = ("messages", "contents", "parts", "args", "kwargs")
_PASSAGE = ("page_content", "content", "text", "document", "kwargs", "node")
# JSON, a tag, Python's way to print an object, or a logger's line that ends in one of them.
_WRITTEN_OUT = re.compile(
    r"""\s*([{\["<]|\w+\(\w+=|\w+=[\['"]|(\S*\s?\d\d:\d\d:|INFO|DEBUG).{0,200}[{\[])"""
)
_ROLE = re.compile(
    r"""(role|type|from|sender)\\*["']: ?\\*["'](?i:user|human|assistant|model)\\*["']"""
)
_SPOKEN = re.compile(r"""(content|parts|text|message)\\*["']:""")
_MARKER = re.compile(
    r"(Human|AI|Chat)Message[(\"]|^\w*(Message|Request)\(\w+=|Message\(role=|additional_kwargs="
    r"""|part_kind|messages\\*["']: ?\[\s*\{\s*\\*["']rol|<\|\w+\|>|<start_of_turn>|\[INST]"""
)
_SCRIPT = re.compile(r"(?is)\s*(system|human|user): .*\n(user|human|assistant|ai):")


def as_messages(value: Any) -> list[Any]:
    """Returns the list of messages that a value is, or an empty list if it is anything else."""
    value = decoded(value)
    if not isinstance(value, list) or not value:
        return []
    if any(map(role_of, value)) or all(map(_is_pair, value)) or all(map(_is_exchange, value)):
        return value
    return as_messages(value[0]) if isinstance(value[0], list) else []  # LangChain's batch of one


def paired(turns: Any) -> list[Any]:
    """Returns the messages of turns that each hold a question and its reply."""
    messages: list[Any] = []
    for turn in as_list(decoded(turns)):
        if isinstance(turn, list) and len(turn) == 2:
            turn = {"user": turn[0], "assistant": turn[1]}
        question = asked(first(turn, *_PAIR_QUESTIONS)) if isinstance(turn, dict) else None
        if not question:
            return []
        messages += question + as_replies(first(turn, *_PAIR_REPLIES))
    return messages if "assistant" in map(role_of, messages) else []


def as_history(value: Any) -> list[Any]:
    return as_messages(value) or paired(value)


def as_replies(output: Any) -> list[Any]:
    """Returns an output's messages, fit to stand in one list with the user's."""
    replies = ({"content": one} if isinstance(one, str) else one for one in answered(output))
    return [one if role_of(one) else one | {"role": "assistant"} for one in replies]


def opened(value: Any, in_a_log: bool = False) -> list[Any]:
    """Returns the messages of a value that is only messages, their content or a model's request.

    Anything else gives none, since an app may well take JSON of its own. In a log, an object that
    holds nothing but the person's words is a message too.
    """
    value = decoded(value)
    only = value[0] if isinstance(value, list) and len(value) == 1 else value
    if in_a_log and isinstance(only, dict):
        filled = {fold(k): v for k, v in only.items() if v and k not in ("type", "kind")}
        match list(filled.items()):
            case [(key, str(text))] if key in (*INPUTS, "value"):
                return [text]
    if isinstance(value, list):
        messages = as_messages(value)
        is_content = any(isinstance(it, dict) and it.keys() == {"type", "text"} for it in value)
        is_chat = all(role_of(it) or _is_pair(it) or _is_exchange(it) for it in messages)
        return asked(value) if is_content or (messages and is_chat) else []
    if not isinstance(value, dict):
        return []
    if role_of(value):
        return [value] if looks_serialised(as_text(value)) else []
    others = (as_text(it) for key, it in value.items() if key not in _IN_A_REQUEST)
    is_bare = any(isinstance(value.get(key), list) for key in _IN_A_REQUEST)
    is_call = "model" in value and first(value, "messages", "contents", "input", "prompt")
    return asked(value) if is_call or (is_bare and not any(" " in it for it in others)) else []


def asked(value: Any) -> list[Any]:
    """Returns an input's messages: none if it is hidden, or an object with no question in it."""
    value = decoded(value)
    if _is_blank(value):
        return []
    if isinstance(value, str) or role_of(value):
        return [value]
    if isinstance(value, list):
        is_content = all(map(is_block, value))
        return as_messages(value) or ([{"content": value}] if is_content else asked(value[0]))
    if not isinstance(value, dict):
        return []
    named = by_name(value)
    earlier = next((found for key in HISTORIES if (found := as_history(named.get(key)))), [])
    # A function's one argument is the question, unless it is an id.
    only = [key for key in named if len(named) == 1 and not key.endswith("id")]
    for key in [key for key in _ASKED if key in named] or only:
        if messages := asked(named[key]):
            return messages if key == "messages" else earlier + messages
    return []


def answered(value: Any) -> list[Any]:
    """Returns an output's messages. One in no known shape is the answer itself, as JSON."""
    text, value = value, reassembled(decoded(value))
    if _is_blank(value):
        return []
    if isinstance(value, dict):
        return _answer_in(value, as_text(text))
    if messages := as_messages(value):
        return messages[:1] if "index" in messages[0] else messages  # a list of choices
    if isinstance(value, list) and isinstance(value[0], dict) and "finish_reason" in value[0]:
        return value[:1]
    if isinstance(value, list) and all(map(_is_reply_block, value)):
        return [{"content": value}]
    return [as_text(text)]


def is_response(value: Any) -> bool:
    """Says whether a value is a provider's or a framework's reply, and not text or own data."""
    value = reassembled(decoded(value))
    if isinstance(value, dict) and not _ABOUT_A_RESPONSE.isdisjoint(map(fold, value)):
        return not set(_ANSWERED).isdisjoint(map(fold, value))
    return isinstance(value, dict | list) and any(map(role_of, answered(value)))


def exchange(question: list[Any], reply: list[Any]) -> tuple[Message, ...]:
    """Returns a request's messages and then its reply's, which may repeat the request's."""
    if "user" in (role_named(one[0]) if _is_pair(one) else role_of(one) for one in reply):
        before, whole = Chat().extend(question).messages, Chat().extend(reply, "assistant").messages
        asks, repeats = said(before), said(whole)
        if repeats:
            is_whole = asks in (repeats[: len(asks)], repeats[-len(asks) :])
            return whole if is_whole else before + whole[after_last_user(whole) :]
    return Chat().extend(question).extend(reply, "assistant").messages


def said(messages: tuple[Message, ...]) -> list[str]:
    return [message.text.strip() for message in messages if message.role == "user"]


def after_last_user(messages: tuple[Message, ...]) -> int:
    """Returns the position at which the last reply starts."""
    return max((at + 1 for at, message in enumerate(messages) if message.role == "user"), default=0)


def passages(value: Any) -> list[str]:
    """Returns the texts of retrieved documents."""
    value = unpacked(value)
    if isinstance(value, list):
        return [text for item in value for text in passages(item)]
    inner = first(value, *_PASSAGE, "documents", "results", "output")
    if inner is not None:
        return passages(inner)
    return [] if is_empty(value) else [as_text(value)]


def looks_serialised(text: str) -> bool:
    """Says whether a text is chat messages written out, and not a question that quotes some."""
    if not _WRITTEN_OUT.match(text):
        return bool(_SCRIPT.match(text))
    return bool(_MARKER.search(text) or (_ROLE.search(text) and _SPOKEN.search(text)))


def _is_blank(value: Any) -> bool:
    return is_empty(value) or (isinstance(value, str) and value.strip() in _HIDDEN)


def _is_pair(value: Any) -> bool:
    return isinstance(value, list) and len(value) == 2 and bool(role_named(value[0]))


def _is_exchange(value: Any) -> bool:
    return is_shorthand(value) and bool(value) and all(isinstance(v, str) for v in value.values())


def _is_reply_block(item: Any) -> bool:
    """An app's own list of objects may have a `type` too, and would be read as nothing."""
    return is_block(item) and not item.keys().isdisjoint(
        ("text", "content", "thinking", "summary", "input", "toolCallId", "toolUse", "part_kind")
    )


def _answer_in(output: dict[str, Any], as_json: str) -> list[Any]:
    if role_of(output) or output.keys() & {"parts", "tool_calls"} or output.get("toolCalls"):
        return [output]
    if isinstance(output.get("object"), dict | list):  # the Vercel AI SDK's structured output
        return [as_text(output["object"])]
    named = by_name(output)
    unclear = []
    for key in (key for key in _ANSWERED if not is_empty(named.get(key))):
        value = _first_leaf(named[key]) if key in _ALTERNATIVES else named[key]
        found = answered(value)
        is_unknown = isinstance(value, dict) and found == [as_text(value)]
        # A graph's state may list the question under `messages`, and its answer elsewhere.
        if found and not is_unknown and role_of(found[-1]) != "user":
            return found
        unclear.append(found)
    if not _ABOUT_A_RESPONSE.isdisjoint(named):
        return []
    return unclear[0] if unclear else [as_json]


def _first_leaf(value: Any) -> Any:
    return _first_leaf(value[0]) if isinstance(value, list) and value else value


def reassembled(body: Any) -> Any:
    """Puts a stream back together, from its text or its events. Anything else stays as it is."""
    events = body
    if isinstance(body, str) and body.lstrip().startswith(("event:", "data:")):
        lines = (line for line in body.split("\n") if line.startswith("data:"))
        events = [unpacked(line.removeprefix("data:")) for line in lines]
    if not isinstance(events, list):
        return body
    events = [event for event in events if isinstance(event, dict)]
    kinds = [event.get("type") for event in events]
    if "message_start" in kinds:
        return _anthropic_message(events)
    if "response.completed" in kinds:
        return events[kinds.index("response.completed")]["response"]
    if any("choices" in event for event in events):
        return _chat_completion(events)
    return _gemini_content(events) if any("candidates" in event for event in events) else body


def _anthropic_message(events: list[dict[str, Any]]) -> dict[str, Any]:
    blocks: dict[int, dict[str, Any]] = {}
    message: dict[str, Any] = {"role": "assistant", "error": "the stream ended early"}
    for event in events:
        delta = event.get("delta", {})
        if event.get("type") == "content_block_start":
            blocks[event["index"]] = {**event["content_block"], "input": ""}
        elif delta.get("type") == "text_delta":
            blocks[event["index"]]["text"] += delta["text"]
        elif delta.get("type") == "input_json_delta":
            blocks[event["index"]]["input"] += delta["partial_json"]
        elif delta.get("stop_reason"):
            message = {"role": "assistant", "stop_reason": delta["stop_reason"]}
    return message | {"content": list(blocks.values())}


def _chat_completion(chunks: list[dict[str, Any]]) -> dict[str, Any]:
    choices = [choice for chunk in chunks for choice in chunk.get("choices", ())[:1]]
    deltas = [choice.get("delta") or choice.get("message") or {} for choice in choices]
    calls: dict[int, dict[str, str]] = {}
    for delta in deltas:
        for position, piece in enumerate(delta.get("tool_calls") or ()):
            call = calls.setdefault(piece.get("index", position), {"name": "", "arguments": ""})
            for key in call:
                call[key] += piece.get("function", {}).get(key) or ""
    return {
        "role": "assistant",
        "content": "".join(delta.get("content") or "" for delta in deltas),
        "tool_calls": list(calls.values()),
        "stop_reason": choices[-1].get("finish_reason"),
    }


def _gemini_content(chunks: list[dict[str, Any]]) -> dict[str, Any]:
    parts = [part for chunk in chunks for part in first(chunk, "candidates.0.content.parts") or ()]
    text = "".join(part.get("text") or "" for part in parts if not part.get("thought"))
    others = [part for part in parts if not part.get("text")]
    return {"role": "assistant", "parts": [{"text": text}, *others]}
