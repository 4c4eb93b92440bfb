"""One message to a record: a bare list of messages, or a table with a sender in each row."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from evalclimb.ground.formats.blocks import with_blocks
from evalclimb.ground.formats.conversation import (
    Conversation,
    Format,
    Found,
    as_object,
    attempt,
    collect,
)
from evalclimb.ground.formats.feedback import record_tags
from evalclimb.ground.formats.fields import (
    ANSWERS,
    THREADS,
    TITLES,
    as_text,
    as_time,
    by_name,
    field,
    first,
    fold,
    has,
)
from evalclimb.ground.formats.messages import (
    join_bursts,
    read_messages,
    role_named,
    role_of,
)
from evalclimb.ground.formats.record import Note, Record
from evalclimb.ground.spec.cases import SourceSpec

_SPEAKER = re.compile(r"(sender|author|speaker|user|message)(role|type)|direction")
_SPEAKER_NAMES = ("role", "sender", "speaker", "from", "author")
_ROW_TEXTS = ("content", "parts", "text", "message", "body", "utterance", "value", "message_text")
_THREAD = re.compile(r"(conv|convo|conversation|dialog|dialogue|ticket|call|case)(id|number|no)?")
_ONE_CONVERSATION = (
    "The rows name no conversation, so they were read as one. If they hold several, name the "
    "column that tells them apart with `group`."
)
_FIRST_SPEAKER = (
    "Some speakers are named, with no role. Whoever speaks first was taken for the user, and the "
    "others for the app. A `role` column of user and assistant would settle it."
)


def _speaker(row: dict[str, Any]) -> Any:
    """A row may give both the speaker's name and their role."""
    named = by_name(row)
    keys = [key for key in _SPEAKER_NAMES if key in named]
    roles = (named[key] for key in (*keys, *filter(_SPEAKER.fullmatch, named)))
    return named.get("role") or next(filter(role_named, roles), None) or first(row, *keys)


def _thread(row: dict[str, Any]) -> str:
    return as_text(first(row, *THREADS, *(key for key in row if _THREAD.fullmatch(fold(key)))))


def _is_message_row(row: dict[str, Any]) -> bool:
    text, in_thread = first(row, *_ROW_TEXTS), bool(_thread(row))
    if role_of(row) == "assistant" and (not isinstance(text, str) or "additional_kwargs" in row):
        return True
    if text is None or not isinstance(speaker := _speaker(row), str):
        return False
    if role_named(speaker) == "assistant":
        # Elsewhere, an `author` of human or ai is a data set's label.
        return in_thread or first(row, "role", "sender", "speaker", "from") is not None
    return (
        in_thread
        and not role_named(speaker)
        and set(map(fold, row)).isdisjoint((*ANSWERS, *TITLES))
    )


def _read_rows(records: Iterable[Record], source: SourceSpec) -> Iterator[Found]:
    chats: dict[str | tuple[str, int], list[Record]] = defaultdict(list)

    def add(record: Record) -> None:
        thread = _thread(as_object(record)) or as_text(field(record.data, source.group or ""))
        chats[thread or (record.url, record.in_list)].append(record)

    yield from collect(records, add)
    for name, rows in chats.items():
        thread = name if isinstance(name, str) else ""
        yield (chat := attempt(rows[0].place, _chat, rows, thread))
        is_table = len(rows[0].data) > 2 and not rows[0].in_list
        if isinstance(chat, Conversation) and chat.user_turns[1:] and is_table and not thread:
            yield Note(text=_ONE_CONVERSATION)
    if any(_lacks_role(row.data) for rows in chats.values() for row in rows):
        yield Note(text=_FIRST_SPEAKER)


def _lacks_role(row: dict[str, Any]) -> bool:
    has_text = first(row, *_ROW_TEXTS) is not None
    is_named = not field(row, "role") and isinstance(speaker := _speaker(row), str)
    return is_named and not role_named(speaker) and not role_of(row) and has_text


def _chat(records: list[Record], thread: str) -> Conversation:
    rows = [record.data for record in records]
    times = [
        time for row in rows if (time := as_time(first(row, "timestamp", "created_at", "sent_at")))
    ]
    if len(times) == len(rows):
        rows = [row for _, row in sorted(zip(times, rows, strict=True), key=lambda pair: pair[0])]
    people = (row for row in rows if _lacks_role(row) or role_named(_speaker(row)) == "user")
    user = _speaker(next(people, {}))
    messages = read_messages([_row_message(row, user) for row in rows if not _is_private(row)])
    return Conversation(
        place=records[0].place,
        messages=messages if has(rows[0], "role") else join_bursts(messages),
        thread=thread,
        created_at=min(times, default=None),
        tags=tuple(tag for row in rows for tag in record_tags(row)),
        fields=rows[0],
    )


def _is_private(row: dict[str, Any]) -> bool:
    flag = as_text(first(row, "private", "is_private", "internal", "is_internal")).lower()
    return flag == "true" or as_text(first(row, "public", "is_public")).lower() == "false"


def _row_message(row: dict[str, Any], user: Any) -> Any:
    speaker, content = _speaker(row), first(row, *_ROW_TEXTS)
    if _lacks_role(row):
        speaker = "user" if speaker == user else "assistant"
    elif not isinstance(content, str) and (role_of(row) or "actions" in row):
        return row
    return with_blocks(row | {"role": speaker, "content": content, "parts": None})


MESSAGE_ROWS = Format("messages", "transcript", _is_message_row, _read_rows)
