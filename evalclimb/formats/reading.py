"""Reads records as packed conversations, a batch at a time and in any process."""

from collections.abc import Iterable
from typing import NamedTuple

from evalclimb.formats.columns import with_columns
from evalclimb.formats.conversation import Conversation, Format, attempt
from evalclimb.formats.fields import has
from evalclimb.formats.record import Note, Record, Skipped
from evalclimb.formats.threads import Part, as_part
from evalclimb.spec.cases import SourceSpec


class Reading(NamedTuple):
    found: list[Part | Skipped | Note]
    columns_seen: dict[str, None]
    columns_missing: dict[str, str]
    """The names that the source gives and no record has, each with its key."""


def read_batch(form: Format, source: SourceSpec, records: Iterable[Record]) -> Reading:
    columns = {key: names for key, names in source.columns.items() if key != "input"}
    missing = {name: key for key, names in columns.items() for name in names}
    seen: dict[str, None] = {}
    parts: list[Part | Skipped | Note] = []
    for found in form.read(records, source):
        if isinstance(found, Conversation) and columns:
            if missing:
                seen |= dict.fromkeys(map(str, found.fields or ()))
                missing = {
                    name: key for name, key in missing.items() if not has(found.fields, name)
                }
            found = attempt(found.place, with_columns, found, columns)
        parts.append(as_part(found, form.kind) if isinstance(found, Conversation) else found)
    return Reading(parts, seen, missing)
