"""One message to a record: a bare list of messages, or a table with a conversation's id."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from evalclimb.formats.conversation import Conversation, Format, Found, as_object, attempt, collect
from evalclimb.formats.exchange import THREAD_NAMES
from evalclimb.formats.feedback import record_tags
from evalclimb.formats.fields import as_text, as_time, field, first, has
from evalclimb.formats.messages import read_messages, role_of
from evalclimb.formats.record import Record
from evalclimb.spec.cases import SourceSpec

_TEXTS = ("content", "parts", "text", "message")


def _recognises(data: dict[str, Any]) -> bool:
    is_reply = role_of({"role": field(data, "role")}) == "assistant"
    return is_reply and any(has(data, name) for name in _TEXTS)


def _read(records: Iterable[Record], _: SourceSpec) -> Iterator[Found]:
    chats: dict[str | tuple[str, int], list[Record]] = defaultdict(list)

    def add(record: Record) -> None:
        thread = as_text(first(as_object(record), *THREAD_NAMES))
        chats[thread or (record.url, record.in_list)].append(record)

    yield from collect(records, add)
    for name, rows in chats.items():
        yield attempt(rows[0].place, _chat, rows, name if isinstance(name, str) else "")


def _chat(records: list[Record], thread: str) -> Conversation:
    rows = [record.data for record in records]
    times = [time for row in rows if (time := as_time(first(row, "timestamp", "created_at")))]
    if len(times) == len(rows):
        rows = [row for _, row in sorted(zip(times, rows, strict=True), key=lambda pair: pair[0])]
    return Conversation(
        place=records[0].place,
        messages=read_messages(
            [row | {"role": field(row, "role"), "content": first(row, *_TEXTS)} for row in rows]
        ),
        thread=thread,
        created_at=min(times, default=None),
        tags=tuple(tag for row in rows for tag in record_tags(row)),
        fields=rows[0],
    )


MESSAGE_ROWS = Format("messages", "transcript", _recognises, _read)
