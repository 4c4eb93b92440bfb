"""What a file is made of, what could not be used, and the limits on both."""

from dataclasses import dataclass
from typing import Any

from pydantic import Field, ValidationError

from evalclimb.ground.base.frozen import Frozen

MAX_RECORD_CHARS = 50_000_000
MAX_INPUT_CHARS = 1_000_000
MAX_NESTING = 100
MAX_UNPACKED_BYTES = 4_000_000_000
MAX_PACKING_RATIO = 250
MAX_SHEET_BYTES = 500_000_000
MAX_YAML_BYTES = 5_000_000
MAX_CASE_BYTES = 20_000_000  # in base64, that still fits the 32 MB of a request
MAX_WORKDIR_FILES = 1000
TOO_DEEP = f"it is nested more than {MAX_NESTING} levels deep, which is the limit"
TOO_LARGE = f"it is longer than {MAX_RECORD_CHARS:,} characters, the limit for one record"
AS_IT_IS = "If the app takes it as it is, set `kind: handwritten`, and `redact: true` for a log"


@dataclass(frozen=True, slots=True)
class Record:
    """One row, line or list item. `data` is JSON-like."""

    place: str
    data: Any
    url: str = ""
    """Its file, for a record that refers to files beside it."""
    in_list: int = 0
    """Which of its file's top-level JSON lists holds it, from 1."""
    chars: int = 0
    """Its length as JSON, where that is known. One with attachments may take megabytes."""
    turns: tuple[Any, ...] = ()
    """If it is one turn of a conversation, all the turns up to and including it."""


class TracePart(Frozen):
    """What one reading found of a trace, whose other parts may come in another pull."""

    marks: frozenset[str] = frozenset()
    """One for each thing that a span holds, such as its output. None depends on its text."""
    ratings: tuple[str, ...] = ()
    """The tags that came with no span's content."""


class Skipped(Frozen):
    place: str
    reason: str
    is_heading: bool = Field(False, exclude=True)
    """The row is a title or a repeated header, so no data was lost with it."""
    traces: dict[str, TracePart] = Field(default_factory=dict, exclude=True)


class Note(Frozen):
    """Something that the user should know about how a source was read."""

    text: str


class BadRecordError(Exception):
    """This record cannot be used, and the others still can. The message is the reason."""


# Exports are other programs' output: any field may hold any type, and reading one then
# raises one of these.
MISSHAPEN = (BadRecordError, ValueError, TypeError, LookupError, AttributeError, RecursionError)


def skip(place: str, error: Exception) -> Skipped:
    """Names the fault but not the record's text, which has not been redacted yet."""
    if isinstance(error, BadRecordError):
        reason = str(error)
    elif isinstance(error, ValidationError):
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        reason = f"{key}: {first['msg'].removeprefix('Value error, ')}".removeprefix(": ")
    elif isinstance(error, RecursionError):
        reason = TOO_DEEP
    elif isinstance(error, KeyError):
        reason = f"it lacks the field {error}"
    else:
        reason = f"a field has a type that the format does not allow ({type(error).__name__})"
    return Skipped(place=place, reason=reason)


def too_deep(data: object) -> bool:
    level = [data]
    for _ in range(MAX_NESTING + 1):
        # By identity, so that YAML aliases cannot multiply the work.
        nests = {id(item): item for item in level if isinstance(item, dict | list)}.values()
        level = [child for nest in nests for child in _children(nest)]
        if not level:
            return False
    return True


def _children(nest: dict[Any, Any] | list[Any]) -> Any:
    return nest.values() if isinstance(nest, dict) else nest
