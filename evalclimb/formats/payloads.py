"""Finds the messages in what a traced call was given and gave back, whatever its framework."""

from typing import Any

from evalclimb.formats.fields import INPUTS, as_text, field, first, fold, is_empty, unpacked
from evalclimb.formats.messages import is_block, role_of

_HIDDEN = {"__REDACTED__", "<redacted>", "[REDACTED]", "REDACTED"}
_ASKED = ("messages", *INPUTS, "user_message", "user_query", "query_str", "task", "contents")
_WRAPPERS = ("inputs", "kwargs", "args", "new_message")
_ANSWERED = (
    "choices",
    "generations",
    "candidates",
    "messages",
    "message",
    "output",
    "outputs",
    "answer",
    "response",
    "result",
    "completion",
    "content",
    "text",
)
_PASSAGE = ("page_content", "content", "text", "document", "kwargs", "node")


def asked(value: Any) -> list[Any]:
    """The messages of an input; none if it is hidden, or an object with no question in it."""
    value = unpacked(value)
    if is_empty(value) or (isinstance(value, str) and value.strip() in _HIDDEN):
        return []
    if isinstance(value, str) or role_of(value):
        return [value]
    if isinstance(value, list):
        if any(map(role_of, value)) or all(map(_is_pair, value)):
            return value
        return [{"content": value}] if all(map(is_block, value)) else asked(value[0])
    if not isinstance(value, dict):
        return []
    history = unpacked(first(value, "chat_history", "history"))
    earlier = history if isinstance(history, list) and all(map(role_of, history)) else []
    for inner in (*(field(value, key) for key in (*_ASKED, *_WRAPPERS)), *_only(value)):
        if messages := asked(inner):
            return earlier + messages
    return []


def answered(value: Any) -> list[Any]:
    """The messages of an output. One in no known shape is the answer itself, as JSON."""
    text, value = value, unpacked(value)
    if is_empty(value) or (isinstance(value, str) and value.strip() in _HIDDEN):
        return []
    if role_of(value):
        return [value]
    if isinstance(value, list):
        if any(map(role_of, value)):
            return value
        if all(map(is_block, value)):
            return [{"content": value}]
    if isinstance(value, dict):
        if value.get("tool_calls"):
            return [value]
        key = next((key for key in _ANSWERED if not is_empty(value.get(key))), None)
        if key in ("choices", "generations", "candidates"):
            return answered(_first_leaf(value[key]))
        if key:
            return answered(value[key])
    return [as_text(text)]


def passages(value: Any) -> list[str]:
    """The texts of retrieved documents."""
    value = unpacked(value)
    if isinstance(value, list):
        return [text for item in value for text in passages(item)]
    inner = first(value, *_PASSAGE, "documents", "results", "output")
    if inner is not None:
        return passages(inner)
    return [] if is_empty(value) else [as_text(value)]


def _is_pair(value: Any) -> bool:
    return isinstance(value, list) and len(value) == 2 and bool(role_of({"role": value[0]}))


def _only(value: dict[str, Any]) -> list[Any]:
    """A function's one argument is the question, unless it is an id."""
    return [item for key, item in value.items() if len(value) == 1 and not fold(key).endswith("id")]


def _first_leaf(value: Any) -> Any:
    return _first_leaf(value[0]) if isinstance(value, list) and value else value
