"""What a handwritten case, or a row of a table, gives the app beside its input."""

import re
from pathlib import PurePosixPath
from typing import Any

from evalclimb.ground.base.conversation import Message
from evalclimb.ground.base.files import Attachment, StoredFile, as_data_url
from evalclimb.ground.formats.conversation import Conversation
from evalclimb.ground.formats.fields import (
    as_list,
    as_text,
    decoded,
    first,
    fold,
    is_empty,
    unpacked,
)
from evalclimb.ground.formats.messages import read_messages
from evalclimb.ground.formats.payloads import as_history
from evalclimb.ground.formats.record import BadRecordError, Record

GIVEN_KEYS = ("attachments", "history", "follow_ups", "fixtures", "workdir", "hidden_tests")
_NO_FILES = {"", "0", "none", "no", "false", "n/a", "null", "nan"}
# A name may hold a comma too, so a list is split only after a suffix.
_LISTED = re.compile(r"[^\s,;|'\"].*?(?:\.\w{3,4}(?=['\"]?\s*[,;|])|$)", re.MULTILINE)


def with_given(conversation: Conversation, record: Record, given: dict[str, Any]) -> Conversation:
    """`given` has the record's value for any of the `GIVEN_KEYS`."""
    given = {key: value for key, value in given.items() if not is_empty(value)}
    if not given and not any(message.attachments for message in conversation.messages):
        return conversation
    messages = [*_history(given.get("history")), *conversation.messages]
    if attachments := listed_attachments(given.get("attachments")):
        at = max(at for at, message in enumerate(messages) if message.role == "user")
        attachments += messages[at].attachments
        messages[at] = messages[at].model_copy(update={"attachments": attachments})
    texts, files = _fixtures(unpacked(given.get("fixtures", {})))
    changes = {
        "messages": tuple(messages),
        "follow_ups": tuple(map(as_text, as_list(decoded(given.get("follow_ups"))))),
        "fixtures": texts,
        "files": files,
        "workdir": _folder(given.get("workdir"), "workdir"),
        "hidden_tests": _folder(given.get("hidden_tests"), "hidden_tests"),
        "url": record.url,
    }
    return conversation.model_copy(update=changes)


def listed_attachments(value: Any) -> tuple[Attachment, ...]:
    """Reads a list of paths or `data:` URLs, a cell that lists some, or Parquet's bytes."""
    value = unpacked(value)
    if isinstance(value, str) and not value.lstrip().startswith("data:"):
        value = [name.strip("'\" \t\r") for name in _LISTED.findall(value.strip().strip("[]"))]
    origins = map(_origin, as_list(value))
    return tuple(Attachment(name="", origin=it) for it in origins if fold(it[:9]) not in _NO_FILES)


def _origin(item: Any) -> str:
    if isinstance(item, dict):
        item = first(item, "bytes", "path", "file", "url") or item
    if isinstance(item, bytes):
        return as_data_url(item, media_type="")
    return as_text(item).strip()


def _history(written: Any) -> tuple[Message, ...]:
    turns = list(map(_attachments_as_blocks, as_list(decoded(written))))
    if turns[1:] and all(isinstance(turn, str) for turn in turns):
        raise BadRecordError("its history does not say who speaks. Write each turn as `user: TEXT`")
    return read_messages(as_history(turns) or turns)


def _attachments_as_blocks(message: Any) -> Any:
    """An earlier turn may list `attachments` beside its `content`, or beside `user`."""
    attached = listed_attachments(message.get("attachments")) if isinstance(message, dict) else ()
    if not attached:
        return message
    content = first(message, "content", "text", "user")
    blocks = [{"type": "file", "path": attachment.origin} for attachment in attached]
    return {
        "role": "user",
        "content": blocks + (content if isinstance(content, list) else [content]),
    }


def _folder(written: Any, key: str) -> tuple[StoredFile, ...]:
    """Reads a folder's path, or its files written out as fixtures are."""
    if not isinstance(written := unpacked(written), dict):
        return (StoredFile(name="", origin=as_text(written).strip()),) if written else ()
    texts, files = _fixtures(written, key)
    inline = (StoredFile(name=name, origin=_origin(text.encode())) for name, text in texts.items())
    return (*inline, *files)


def _fixtures(written: Any, key: str = "fixtures") -> tuple[dict[str, str], tuple[StoredFile, ...]]:
    """Returns the fixtures that are written out, and those that name a file."""
    if not isinstance(written, dict):
        raise BadRecordError(
            "fixtures: write it as a mapping of file names to their text, or to `{file: PATH}`"
        )
    texts, files = {}, []
    for name, content in written.items():
        path = PurePosixPath(str(name).replace("\\", "/"))
        if path.is_absolute() or ".." in path.parts or is_empty(path.name):
            raise BadRecordError(f"{key}: {name!r} is not a file name inside the trial's folder")
        if isinstance(content, dict) and list(content) == ["file"]:
            files.append(StoredFile(name=str(name), origin=as_text(content["file"])))
        else:
            texts[str(name)] = as_text(content)
    return texts, tuple(files)
