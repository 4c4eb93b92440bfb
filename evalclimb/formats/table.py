"""Plain tables: any records with a column that holds the input."""

from collections.abc import Iterable, Iterator
from typing import Any

from evalclimb.conversation import Message
from evalclimb.formats.columns import Columns, cell, with_columns
from evalclimb.formats.conversation import Conversation, Format, Found, as_object, attempt
from evalclimb.formats.fields import ANSWERS, INPUTS, TITLES, as_text, fold, is_empty
from evalclimb.formats.messages import read_messages, role_of
from evalclimb.formats.record import BadRecordError, Note, Record
from evalclimb.spec.cases import SourceSpec


def usual_columns(data: Any) -> Columns:
    """The input and the answer, going by their names."""
    names = {fold(name): str(name) for name in data} if isinstance(data, dict) else {}

    def find(usual: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(names[name] for name in usual if name in names)[:1]

    found = {"input": find(TITLES) + find(INPUTS), "expected": find(ANSWERS)}
    return {key: columns for key, columns in found.items() if columns}


def input_messages(values: list[Any]) -> tuple[Message, ...]:
    """One value may be a list of chat messages; several are joined as paragraphs."""
    values = [value for value in values if not is_empty(value)]
    if len(values) == 1 and isinstance(values[0], list) and all(map(role_of, values[0])):
        return read_messages(values[0])
    text = "\n\n".join(map(as_text, values))
    return (Message(role="user", text=text),) if text else ()


def _read(records: Iterable[Record], source: SourceSpec) -> Iterator[Found]:
    told: list[Columns] = [{}]
    for record in records:
        usual = {} if source.input else usual_columns(record.data)
        guessed = {key: names for key, names in usual.items() if key not in source.columns}
        if guessed not in told:
            told.append(guessed)
            choices = ", ".join(f"{key}: {' + '.join(names)}" for key, names in guessed.items())
            yield Note(text=f"Columns chosen by their names ({choices}). Name others to override.")
        yield attempt(record.place, _row, record, source.input, guessed)


def _row(record: Record, named: tuple[str, ...], guessed: Columns) -> Conversation:
    data, names = as_object(record), named or guessed.get("input", ())
    messages = input_messages([cell(data, name) for name in names])
    if not messages:
        raise BadRecordError(f"its input ({', '.join(names) or 'no such column'}) is empty")
    # A list of messages that ends in an answer is a log; anything else was written as a case.
    is_case = messages[-1].role == "user"
    row = Conversation(place=record.place, messages=messages, is_case=is_case, fields=data)
    return with_columns(row, guessed)


TABLE = Format("table", "handwritten", lambda data: "input" in usual_columns(data), _read)
