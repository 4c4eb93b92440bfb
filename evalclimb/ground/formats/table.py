"""Plain tables and handwritten cases, and the columns that a source names in any export."""

import difflib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from evalclimb.ground.base.case import KINDS, SPLITS
from evalclimb.ground.base.conversation import Message
from evalclimb.ground.formats.column_names import meaning
from evalclimb.ground.formats.columns import (
    input_column,
    named_columns,
    unused_columns,
    unused_note,
)
from evalclimb.ground.formats.conversation import Conversation, Format, Found, as_object, attempt
from evalclimb.ground.formats.fields import (
    as_list,
    as_tags,
    as_text,
    as_texts,
    as_time,
    cell,
    decoded,
    field,
    fold,
    has,
    is_empty,
    unpacked,
    unquoted,
)
from evalclimb.ground.formats.given import GIVEN_KEYS, listed_attachments, with_given
from evalclimb.ground.formats.messages import Chat, read_messages, role_of
from evalclimb.ground.formats.options import as_letter, as_one_answer, read_options
from evalclimb.ground.formats.payloads import (
    after_last_user,
    answered,
    as_messages,
    exchange,
    is_response,
)
from evalclimb.ground.formats.record import BadRecordError, Record
from evalclimb.ground.spec.cases import SourceSpec
from evalclimb.ground.spec.graders import CaseGraders
from evalclimb.ground.spec.section import restore

_MAX_TAG_CHARS = 40
GRADING_KEYS = ("also_accepted", "graders", "must_pass", "expects_refusal")
_TABLE_KEYS = (*GIVEN_KEYS, *GRADING_KEYS)
"""Any table may have these columns."""
_AS_COLUMNS = ("expected", "tags", "split", "group", "context", "created_at", "scenario")
_CASE_KEYS = (*_TABLE_KEYS, *_AS_COLUMNS, "input", "logged", "kind", "metadata")
"""A file with an `input` key may have all of these."""
# Files have always been free to hold keys such as `scenarios` or `metadata_v2`.
_SUGGESTED = [key for key in _CASE_KEYS if key not in ("scenario", "metadata", "workdir")]
_OF_AN_AUTHOR = {*GRADING_KEYS, "follow_ups", "fixtures", "hidden_tests", "split", "group"}
_OF_AN_AUTHOR = set(map(fold, {*_OF_AN_AUTHOR, "logged", "scenario"}))

Columns = Mapping[str, tuple[str, ...]]


def with_columns(
    conversation: Conversation, columns: Columns, first_option: int | None = None
) -> Conversation:
    data = conversation.fields
    single = (key for key in columns if key not in ("tags", "metadata", "options"))
    cells = {key: cell(data, columns[key][0]) for key in single}
    changes: dict[str, Any] = {}
    if "tags" in columns:
        tags = (tag for name in columns["tags"] for tag in as_tags(field(data, name)))
        changes["tags"] = (*conversation.tags, *tags)
    if "metadata" in columns:
        named = {name: restore(cell(data, name)) for name in columns["metadata"]}
        changes["metadata"] = conversation.metadata | named
    if "scenario" in cells:
        changes["scenario"] = as_text(cells["scenario"]).strip()
    others = as_answers(cell(data, "also_accepted")) if "expected" in cells else ()
    if "expected" in cells:
        changes["answers"] = as_answers(cells["expected"]) + others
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
    if not is_empty(logged := cells.get("logged")):
        changes["messages"] = conversation.messages + logged_reply(logged)
    if "options" in columns and (options := read_options(data, columns["options"])):
        messages = list(changes.get("messages", conversation.messages))
        asked = messages[at := conversation.user_turns[-1]]
        listed = "\n".join(f"{letter}) {text}" for letter, text in options.items())
        messages[at] = asked.model_copy(update={"text": f"{asked.text}\n\n{listed}".lstrip()})
        answers = changes.get("answers", conversation.answers)
        answers = [as_letter(it, options, first_option) for it in answers]
        own = len(answers) - len(others)
        changes["answers"] = (*as_one_answer(answers[:own], options), *answers[own:])
        changes["messages"] = tuple(messages)
    return conversation.model_copy(update=changes) if changes else conversation


def logged_reply(value: Any) -> tuple[Message, ...]:
    """A cell holds the answer itself, or a response, which may repeat the conversation."""
    messages = exchange([], answered(value) if is_response(value) else [as_text(value)])
    return messages[after_last_user(messages) :]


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


def is_authored(data: dict[str, Any]) -> bool:
    """Says whether a record holds what only a case's author would write, such as its answer."""
    keys = (key for key, value in data.items() if not is_empty(value))
    return any(fold(k) in _OF_AN_AUTHOR or meaning(k) in ("gold", "answer", "label") for k in keys)


def input_messages(values: list[Any]) -> tuple[Message, ...]:
    """One value may be a list of chat messages; several are joined as paragraphs."""
    values = [value for value in values if not is_empty(value)]
    if len(values) == 1 and (listed := as_messages(values[0])) and all(map(role_of, listed)):
        return read_messages(listed)
    text = "\n\n".join(map(as_text, values))
    return (Message(role="user", text=text),) if text else ()


@dataclass(frozen=True)
class Rows:
    """Reads each row as a case. `keys` are the columns that it reads under their own names."""

    keys: tuple[str, ...]
    tags_metadata: bool = False

    def columns(self, source: SourceSpec) -> dict[str, str]:
        """Returns the column for each of the keys, leaving out those that have another use."""
        taken = {*named_columns(source), *map(fold, source.columns)} - {"metadata"}
        own = {key: key for key in self.keys if fold(key) not in taken}
        return own | {key: source.columns[key][0] for key in GIVEN_KEYS if key in source.columns}

    def __call__(self, records: Iterable[Record], source: SourceSpec) -> Iterator[Found]:
        columns, unused = self.columns(source), dict[str, None]()
        used = {*named_columns(source), *map(fold, columns.values())}
        for record in records:
            if isinstance(record.data, str):
                record = Record(record.place, {"input": record.data}, record.url)
            extra = list(unused_columns(record.data, used))
            unused |= dict.fromkeys(extra)
            yield attempt(record.place, self._row, record, source, columns, extra)
        if unused:
            yield unused_note(source, unused)

    def _row(
        self, record: Record, source: SourceSpec, columns: dict[str, str], extra: list[str]
    ) -> Conversation:
        data = as_object(record)
        for key in extra if "input" in self.keys else ():
            if (meant := misspelt(key)) and not has(data, meant):
                raise BadRecordError(f"it has the unknown key {key!r}. Did you mean `{meant}`?")
        if source.logged and (said := cell(data, source.logged)) != unquoted(said):
            data = {key: unquoted(value) for key, value in data.items()}  # all is serialised
        present = set(map(fold, data))
        own = {
            key: cell(data, it) for key, it in columns.items() if fold(it) in present or "." in it
        }
        names = source.input or ("input",)
        values = [cell(data, name) for name in names]
        if source.follow_ups in names:
            turns = as_list(decoded(own["follow_ups"]))
            values[names.index(source.follow_ups)], own["follow_ups"] = field(turns, "0"), turns[1:]
        if names[1:] or (names != ("input",) and not as_texts(values[0])[1:]):
            values = [it for value in values for it in as_texts(value) or [value]]
        messages = input_messages(values)
        scenario = own.get("scenario") or (source.scenario and cell(data, source.scenario))
        if not messages and (scenario or listed_attachments(own.get("attachments"))):
            messages = (Message(role="user"),)  # a simulated user opens it, or the files do
        if not messages:
            raise BadRecordError(f"its input ({', '.join(names)}) is empty")
        graders, metadata = as_list(own.get("graders")), unpacked(own.get("metadata"))
        # In someone else's table, a column of this name may list people.
        has_graders = "input" in self.keys or any(isinstance(it, dict) for it in graders)
        row = Conversation(
            place=record.place,
            messages=(*messages, *_written_reply(own.get("logged"))),
            # In a table, a list of messages that ends in an answer is a log.
            is_case="input" in self.keys or messages[-1].role == "user",
            tags=metadata_tags(metadata) if self.tags_metadata else (),
            metadata=restore(metadata)
            if isinstance(metadata, dict) and not self.tags_metadata
            else {},
            graders=as_graders(graders) if has_graders else (),
            must_pass=own.get("must_pass") or False,
            expects_refusal=own.get("expects_refusal") or False,
            kind=own["kind"] if own.get("kind") in KINDS else None,
            fields=data,
        )
        as_columns = {key: (key,) for key in _AS_COLUMNS if key in own}
        if isinstance(own.get("logged"), dict) and "context" in own["logged"]:
            as_columns["context"] = ("logged.context",)
        row = with_given(row, record, {key: own[key] for key in GIVEN_KEYS if key in own})
        return with_columns(_after_earlier_turns(row, record, source), as_columns)


def _after_earlier_turns(row: Conversation, record: Record, source: SourceSpec) -> Conversation:
    """The app is asked the earlier turns again, unless the file has the replies to them."""
    if not record.turns:
        return row
    reply = source.logged or (source.options and source.expected)
    earlier: list[Message] = []
    for turn in record.turns[:-1]:
        earlier += input_messages([cell(turn, name) for name in source.input or ("input",)])
        earlier += logged_reply(cell(turn, reply)) if reply else ()
    messages = (*earlier, *row.messages)
    changes = {"messages": messages, "group": as_text(record.turns[0])}
    if all(message.role == "user" for message in messages):
        follow_ups = (*(message.text for message in messages[1:]), *row.follow_ups)
        changes |= {"messages": messages[:1], "follow_ups": follow_ups}
    return row.model_copy(update=changes)


@lru_cache(maxsize=256)
def misspelt(key: str) -> str | None:
    """Returns the key of a case that this one is very like."""
    return next(iter(difflib.get_close_matches(key.lower(), _SUGGESTED, n=1, cutoff=0.85)), None)


def _written_reply(logged: Any) -> tuple[Message, ...]:
    """An answer, or an object with `answer` and any of `tool_calls` and `context`."""
    if logged is None:
        return ()
    parts = logged if isinstance(logged, dict) else {"answer": logged}
    if unknown := set(parts) - {"answer", "tool_calls", "context"}:
        raise BadRecordError(f"logged: {min(unknown)!r} is not answer, tool_calls or context")
    reply = [{"tool_calls": parts.get("tool_calls")}, as_text(parts.get("answer"))]
    return Chat().extend(reply, "assistant").messages


def _is_case(data: dict[str, Any]) -> bool:
    if has(data, "input"):
        return not has(data, "instruction")
    return (has(data, "scenario") or has(data, "attachments")) and not input_column(data)


def _is_sample(data: dict[str, Any]) -> bool:
    return has(data, "input", "target") or has(data, "input", "choices")


TABLE = Format("table", "handwritten", lambda data: bool(input_column(data)), Rows(_TABLE_KEYS))
HANDWRITTEN = Format("handwritten", "handwritten", _is_case, Rows(_CASE_KEYS))
INSPECT = Format("inspect", "handwritten", _is_sample, Rows(_CASE_KEYS, tags_metadata=True))
