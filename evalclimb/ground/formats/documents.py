"""Finds the records inside a document, such as the questions under each of its passages."""

from collections.abc import Iterator, Sequence
from typing import Any

from evalclimb.ground.formats.column_names import names_turns
from evalclimb.ground.formats.fields import decoded, field, fold
from evalclimb.ground.formats.messages import role_of
from evalclimb.ground.spec.cases import SourceSpec

EACH = "*"
_DEEPEST = 4


def records_at(data: Any, path: Sequence[str], inherit: bool = True) -> Iterator[Any]:
    """Yields each item at the path, with the fields of the objects around it.

    A field of an outer object whose name the item has too is kept as `parent.NAME`.
    """
    if isinstance(data, list):
        for item in data:
            yield from records_at(item, path, inherit)
    elif not path:
        yield data
    elif isinstance(data, dict) and path[0] == EACH:
        yield from records_at(list(data.values()), path[1:], inherit)
    elif inner := decoded(field(data, path[0])):
        # A document's description is not that of each record.
        own = (fold(path[0]), "description")
        around = {key: value for key, value in data.items() if fold(key) not in own}
        for item in records_at(inner, path[1:], inherit):
            if isinstance(item, dict) and inherit:
                outer = {f"parent.{k}" if k in item else k: it for k, it in around.items()}
                item = outer | item
            yield item


def records_in_order(data: Any, path: Sequence[str]) -> Iterator[tuple[Any, tuple[Any, ...]]]:
    """Yields each item at the path, with the turns so far if it is a turn of a conversation."""
    if not names_turns(path[-1]):
        yield from ((item, ()) for item in records_at(data, path))
        return
    for conversation in records_at(data, path[:-1]):
        turns = tuple(records_at(conversation, path[-1:]))
        yield from ((turn, turns[:count]) for count, turn in enumerate(turns, 1))


def lists_inside(data: Any, path: tuple[str, ...] = ()) -> Iterator[str]:
    """Yields the path of each list of objects in a document. Messages are no records."""
    if not isinstance(data, dict) or len(path) == _DEEPEST:
        return
    keys = [set(value) if isinstance(value, dict) else set() for value in data.values()]
    if keys[1:] and set.intersection(*keys):  # records by their ids
        yield ".".join((*path, EACH))
        data = {EACH: next(iter(data.values()))}
    for key, value in data.items():
        inner = value[0] if isinstance(value, list) and value else value
        if inner is not value and isinstance(inner, dict) and not any(map(role_of, value)):
            yield ".".join((*path, str(key)))
        yield from lists_inside(inner, (*path, str(key)))


def with_implied_records(source: SourceSpec, data: dict[str, Any]) -> SourceSpec:
    """Takes `input: tests.prompt` for `records: tests` and `input: prompt`, if `tests` is a list.

    The records are the innermost list that holds both the input and the expected answer.
    """
    lists = [f"{path}." for path in lists_inside(data)]
    holding = [it for it in lists if _within(it, source.input, source.expected)]
    shared = [it for it in holding if (source.expected or "").startswith(it)]
    if source.records or not holding:
        return source
    records = max(shared, key=len) if shared else min(holding, key=len)
    record = next(records_at(data, records.split(".")[:-1]))

    def within(name: str) -> str:
        """Returns a column's name as a record has it."""
        around = max(
            (it for it in ("", *lists) if name.startswith(it) and records.startswith(it)), key=len
        )
        name = name.removeprefix(around)
        return f"parent.{name}" if around != records and f"parent.{name}" in record else name

    keys = {
        key: within(names[0]) if isinstance(getattr(source, key), str) else (*map(within, names),)
        for key, names in source.columns.items()
    }
    return source.model_copy(update={"records": records[:-1], **keys})


def _within(prefix: str, inputs: Sequence[str], expected: str | None) -> bool:
    """A name such as `turns.0.text` picks one item, and a ticket's comments are no records."""
    inside = [
        name.startswith(prefix) and not name.removeprefix(prefix)[:1].isdecimal() for name in inputs
    ]
    return any(inside) and (all(inside) or (expected or "").startswith(prefix))
