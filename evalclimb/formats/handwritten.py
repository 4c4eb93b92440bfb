"""Cases written in evalclimb's own keys, as YAML, JSON or a table with an `input` column."""

import difflib
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath
from typing import Any

from evalclimb.cases.case import KINDS
from evalclimb.formats.columns import as_answers, as_graders, cell, with_columns
from evalclimb.formats.conversation import Conversation, Format, Found, as_object, attempt
from evalclimb.formats.fields import ANSWERS, as_list, as_text, field, fold, has, is_empty, unpacked
from evalclimb.formats.messages import Chat, read_messages
from evalclimb.formats.record import BadRecordError, Note, Record
from evalclimb.formats.table import input_messages, usual_columns
from evalclimb.spec.cases import SourceSpec

_COLUMNS = ("tags", "split", "group", "context", "created_at")
_KEYS = (
    "input",
    "expected",
    "also_accepted",
    "history",
    "follow_ups",
    "fixtures",
    "graders",
    "must_pass",
    "expects_refusal",
    "logged",
    "kind",
    *_COLUMNS,
)
_KNOWN = {*map(fold, _KEYS), *ANSWERS, "id", "name", "description", "note", "notes", "comment"}


def read_cases(
    records: Iterable[Record], source: SourceSpec, also_read: tuple[str, ...] = ()
) -> Iterator[Found]:
    named = {fold(name.partition(".")[0]) for names in source.columns.values() for name in names}
    named.update(also_read)
    unused: dict[str, None] = {}
    for record in records:
        if isinstance(record.data, str):
            record = Record(record.place, {"input": record.data})
        keys = record.data if isinstance(record.data, dict) else ()
        extra = [str(key) for key in keys if fold(key) not in _KNOWN and fold(key) not in named]
        unused |= dict.fromkeys(extra)
        yield attempt(record.place, _case, record, source, extra)
    if unused:
        yield Note(text=f"Keys left out, as no part of a case: {', '.join(map(repr, unused))}.")


def _case(record: Record, source: SourceSpec, extra: list[str]) -> Conversation:
    data = as_object(record)
    for key in extra:
        meant = difflib.get_close_matches(key.lower(), _KEYS, n=1, cutoff=0.85)
        if meant and not has(data, meant[0]):
            raise BadRecordError(f"it has the unknown key {key!r}. Did you mean `{meant[0]}`?")
    asked = input_messages([cell(data, "input")])
    if not asked:
        raise BadRecordError("its `input` is missing or empty")
    expected = usual_columns(data).get("expected", ("expected",))[0]
    logged = None if source.logged else field(data, "logged")
    case = Conversation(
        place=record.place,
        messages=(*read_messages(field(data, "history")), *asked, *_logged_reply(logged)),
        is_case=True,
        answers=as_answers(cell(data, expected)) + as_answers(field(data, "also_accepted")),
        follow_ups=tuple(map(as_text, as_list(field(data, "follow_ups")))),
        fixtures=_fixtures(unpacked(field(data, "fixtures")) or {}),
        graders=as_graders(as_list(field(data, "graders"))),
        must_pass=field(data, "must_pass") or False,
        expects_refusal=field(data, "expects_refusal") or False,
        kind=kind if (kind := field(data, "kind")) in KINDS else None,
        fields=data,
    )
    columns = {key: (key,) for key in _COLUMNS if key not in source.columns and has(data, key)}
    if isinstance(logged, dict) and "context" in logged:
        columns["context"] = ("logged.context",)
    return with_columns(case, columns)


def _logged_reply(logged: Any) -> tuple[Any, ...]:
    """An answer, or an object with `answer` and any of `tool_calls` and `context`."""
    parts = logged if isinstance(logged, dict) else {"answer": logged}
    if unknown := set(parts) - {"answer", "tool_calls", "context"}:
        raise BadRecordError(f"logged: {min(unknown)!r} is not answer, tool_calls or context")
    reply = [{"tool_calls": parts.get("tool_calls")}, as_text(parts.get("answer"))]
    return Chat().extend(reply, "assistant").messages


def _fixtures(files: Any) -> dict[str, str]:
    if not isinstance(files, dict):
        raise BadRecordError("fixtures: write it as a mapping of file names to their text")
    for name in files:
        path = PurePosixPath(str(name).replace("\\", "/"))
        if path.is_absolute() or ".." in path.parts or is_empty(path.name):
            raise BadRecordError(f"fixtures: {name!r} is not a file name inside the trial's folder")
    return {str(name): as_text(text) for name, text in files.items()}


HANDWRITTEN = Format(
    "handwritten",
    "handwritten",
    lambda data: has(data, "input") and not has(data, "instruction"),
    read_cases,
)
