"""Jira's CSV export, in which a list repeats its column's name."""

from typing import Any

from evalclimb.formats.conversation import Conversation, Format, OneByOne, as_object
from evalclimb.formats.fields import as_text, as_time, field, first, has
from evalclimb.formats.record import BadRecordError, Record
from evalclimb.formats.tickets import ticket_messages


def _read(record: Record) -> Conversation:
    row = as_object(record)
    if not field(row, "Issue key"):
        raise BadRecordError("it has no issue key")
    reporter = {as_text(field(row, name)) for name in ("Reporter", "Reporter Id")} - {""}
    # A comment is `date;author;body`, and its body may hold more semicolons.
    comments = [text.split(";", 2) for text in _cells(row, "Comment")]
    replies = [
        (parts[1] in reporter, parts[2]) if len(parts) == 3 else (False, ";".join(parts))
        for parts in comments
    ]
    return Conversation(
        place=record.place,
        messages=ticket_messages(field(row, "Summary"), field(row, "Description"), replies),
        created_at=as_time(first(row, "Created")),
        tags=tuple(
            tag for name in ("Labels", "Component/s", "Components") for tag in _cells(row, name)
        ),
        fields=row,
    )


def _cells(row: dict[str, Any], name: str) -> list[str]:
    value = field(row, name)
    return [as_text(cell) for cell in (value if isinstance(value, list) else [value]) if cell]


JIRA = Format("jira_csv", "ticket", lambda row: has(row, "Summary", "Issue key"), OneByOne(_read))
