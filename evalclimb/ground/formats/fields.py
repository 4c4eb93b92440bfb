"""Looks up a record's fields, and reads their values as they were typed."""

import ast
import json
import re
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, Self

from dateutil import parser as dates

from evalclimb.ground.formats.record import MAX_INPUT_CHARS, TOO_DEEP, BadRecordError, too_deep

MISSING: Any = object()
_SAID = ("response", "reply", "output", "message", "answer")
CUSTOMERS = (
    "customer client user requester requestor reporter contact caller guest patient member buyer "
    "submitter visitor passenger applicant holder lead tenant resident student subscriber shopper"
)
"""What logs call the person whom an app serves, in the name of a field or as a role."""
# The usual names of columns, the likeliest first.
INPUTS = (
    "input",
    "question",
    "text",
    "prompt",
    "query",
    "message",
    "body",
    "description",
    "userinput",
    "utterance",
    "problem",
    "content",
    "ticket",
    "usermessage",
    "userquery",
    "userprompt",
    "userquestion",
)
TITLES = ("instruction", "subject", "title", "summary")
ANSWERS = (
    "expected",
    "expectedoutput",
    "expectedanswer",
    "target",
    "ideal",
    "groundtruth",
    "reference",
    "answer",
    "label",
    "category",
    "intent",
    "queue",
)
REPLIES = (
    "response",
    "responsebody",
    "completion",
    "output",
    "outputs",
    "reply",
    "outputtext",
    "responsetext",
    "finaloutput",
    "finalresponse",
    *(who + what for who in ("assistant", "ai", "bot", "agent", "model", "llm") for what in _SAID),
)
THREADS = ("conversation_id", "thread_id", "session_id", "chat_id")
_PYTHON_LITERAL = re.compile(r"\s*\[*\s*[{(\[]\s*'")


class TypedNumber(float):
    """A JSON number that remembers its spelling, so that 1.10 is not read as 1.1."""

    spelling: str

    def __new__(cls, spelling: str) -> Self:
        number = super().__new__(cls, spelling)
        number.spelling = spelling
        return number


class Repeated(list[str]):
    """The cells of columns that share a name."""


@lru_cache(maxsize=4096)
def fold(name: str) -> str:
    """`Issue Key`, `issue_key` and `issueKey` are one name."""
    return re.sub(r"[\s_\-\ufeff\u200b]", "", str(name)).casefold()


def field(data: Any, name: str, default: Any = None) -> Any:
    """The value under a name in any spelling. `a.b` reaches into objects, lists and JSON text."""
    if isinstance(data, list):
        position, dot, inner = name.partition(".")
        if position.isdecimal():
            item = data[int(position)] if int(position) < len(data) else default
            return field(item, inner, default) if dot else item
        values = (field(item, name, MISSING) for item in data)
        found = (value for value in values if value is not MISSING)
        return [it for value in found for it in (value if isinstance(value, list) else [value])]
    if not isinstance(data, dict):
        return default
    if name in data:
        return data[name]
    folded = fold(name)
    for key, value in data.items():
        if fold(key) == folded:
            return value
    outer, dot, inner = name.partition(".")
    return field(decoded(field(data, outer)), inner, default) if dot else default


def cell(data: Any, name: str) -> Any:
    """Like `field`, for a name that several columns may share."""
    value = field(data, name)
    if not isinstance(value, Repeated):
        return value
    if len(filled := set(filter(None, value))) > 1:
        raise BadRecordError(
            f"{len(value)} columns are named {name!r}, and they differ; rename one"
        )
    return next(iter(filled), "")


def by_name(data: dict[str, Any]) -> dict[str, Any]:
    """Returns the fields under their folded names, for a caller that looks up many."""
    return {fold(key): value for key, value in data.items()}


def first(data: Any, *names: str) -> Any:
    """The first of these fields that is not empty."""
    for name in names:
        if (value := field(data, name)) is not None and not is_empty(value):
            return value
    return None


def has(data: Any, *names: str) -> bool:
    return isinstance(data, dict) and all(
        field(data, name, MISSING) is not MISSING for name in names
    )


def is_empty(value: Any) -> bool:
    return not value.strip() if isinstance(value, str) else value in (None, [], {})


def unpacked(value: Any) -> Any:
    """The object or list in JSON text, which exports put in cells and attributes; else `value`."""
    if not isinstance(value, str) or not value.lstrip().startswith(("{", "[", '"{', '"[')):
        return value
    try:
        inner = json.loads(value)
    except (ValueError, RecursionError):
        return value
    if too_deep(inner):
        raise BadRecordError(TOO_DEEP)
    return unpacked(inner)


def decoded(value: Any) -> Any:
    """Like `unpacked`, and also reads the Python literal that pandas writes in a cell."""
    value = unpacked(value)
    if isinstance(value, str) and len(value) <= MAX_INPUT_CHARS and _PYTHON_LITERAL.match(value):
        with suppress(ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
            return json.loads(json.dumps(ast.literal_eval(value)))  # it runs nothing
    return value


def unquoted(value: Any) -> Any:
    """Returns the text of a JSON string, for exports that serialise every value."""
    while isinstance(value, str) and value.startswith('"'):
        try:
            value = json.loads(value)
        except ValueError:
            break
    return value


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, TypedNumber):
        return value.spelling
    if value is None:
        return ""
    if isinstance(value, bool | dict | list):
        return json.dumps(value, ensure_ascii=False, default=str)
    return str(value)


def as_list(value: Any) -> list[Any]:
    value = unpacked(value)
    return [] if is_empty(value) else value if isinstance(value, list) else [value]


def as_texts(value: Any) -> list[str]:
    """Returns the list of texts that a value is, or an empty list if it is anything else."""
    value = decoded(value)
    return value if isinstance(value, list) and all(isinstance(it, str) for it in value) else []


def as_tags(value: Any) -> list[str]:
    value = unpacked(value)
    items = re.split(r"[,;]", value) if isinstance(value, str) else as_list(value)
    return [tag for item in items if (tag := as_text(item).strip())]


def as_time(value: Any) -> datetime | None:
    """Zoneless times are UTC. One that is unreadable or ambiguous, as 5/9/2025 is, is unknown."""
    text = as_text(value).strip()
    try:
        if re.fullmatch(r"\d{9,19}(\.\d+)?", text):
            # Seconds, milliseconds, microseconds or nanoseconds since 1970.
            thousands = max(0, (len(text.partition(".")[0]) - 9) // 3)
            return datetime.fromtimestamp(float(text) / 1000**thousands, UTC)
        time = _written_time(text) if text else None
        return time and time.replace(tzinfo=time.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError):
        return None


def _written_time(text: str) -> datetime | None:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        # Two readings agree only if the text gives the whole date, in one possible order.
        year_first = text[:4].isdecimal()
        one, other = (
            dates.parse(text, default=datetime(year, 1, 1, tzinfo=UTC), dayfirst=dayfirst)
            for year, dayfirst in ((2000, not year_first), (2004, False))
        )
        return one if one == other else None
