"""Fills a conversation from the columns that its source names."""

from collections.abc import Mapping
from typing import Any

from evalclimb.cases.case import SPLITS
from evalclimb.conversation import Message
from evalclimb.formats.conversation import Conversation
from evalclimb.formats.fields import (
    Repeated,
    as_list,
    as_tags,
    as_text,
    as_time,
    field,
    fold,
    unpacked,
)
from evalclimb.formats.record import BadRecordError
from evalclimb.spec.graders import CaseGraders
from evalclimb.spec.section import restore

_MAX_TAG_CHARS = 40

Columns = Mapping[str, tuple[str, ...]]


def with_columns(conversation: Conversation, columns: Columns) -> Conversation:
    data = conversation.fields
    cells = {key: cell(data, names[0]) for key, names in columns.items() if key != "tags"}
    changes: dict[str, Any] = {}
    if "tags" in columns:
        tags = (tag for name in columns["tags"] for tag in as_tags(field(data, name)))
        changes["tags"] = (*conversation.tags, *tags)
    if "expected" in cells:
        changes["answers"] = as_answers(cells["expected"])
    if split := as_text(cells.get("split")).strip():
        if fold(split) not in SPLITS:
            raise BadRecordError(f"its split is {split!r:.30}; write train, heldout or sealed")
        changes["split"] = fold(split)
    if group := as_text(cells.get("group")).strip():
        changes["group"] = group
    if "created_at" in cells:
        changes["created_at"] = as_time(cells["created_at"])
    if passages := as_list(cells.get("context")):
        changes["context"] = {len(conversation.user_turns) - 1: tuple(map(as_text, passages))}
    if answer := as_text(cells.get("logged")):
        changes["messages"] = (*conversation.messages, Message(role="assistant", text=answer))
    return conversation.model_copy(update=changes) if changes else conversation


def cell(data: Any, name: str) -> Any:
    value = field(data, name)
    if not isinstance(value, Repeated):
        return value
    if len(filled := set(filter(None, value))) > 1:
        raise BadRecordError(
            f"{len(value)} columns are named {name!r}, and they differ; rename one"
        )
    return next(iter(filled), "")


def as_answers(value: Any) -> tuple[str, ...]:
    """A list of plain values gives alternatives; an object, or a list of them, is one answer."""
    alternatives = isinstance(value, list) and not any(isinstance(v, dict | list) for v in value)
    items = value if alternatives else [value]
    texts = (as_text(restore(item) if isinstance(item, dict | list) else item) for item in items)
    return tuple(filter(None, map(str.strip, texts)))


def metadata_tags(metadata: Any) -> tuple[str, ...]:
    """Short texts become `key:value` tags, and a list named `tags` gives them as they are."""
    metadata = unpacked(metadata)
    return tuple(
        str(item) if key == "tags" else f"{key}:{item}"
        for key, value in (metadata.items() if isinstance(metadata, dict) else ())
        for item in (value if isinstance(value, list) else [value])
        if isinstance(item, str) and 0 < len(item) <= _MAX_TAG_CHARS
    )


def as_graders(written: list[Any]) -> tuple[dict[str, Any], ...]:
    """Checked now, so that a mistake shows in `preview` and not after the app has been paid."""
    specs = CaseGraders.model_validate({"graders": written}).graders if written else ()
    return tuple(spec.model_dump(mode="json", exclude_unset=True) for spec in specs)
