"""Spans and their events, out of OTLP, Tempo and Jaeger envelopes or a flat list."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from evalclimb.formats.fields import as_text, as_time, first, fold, is_empty, unpacked

_ENVELOPES = {"resourcespans", "batches", "scopespans", "instrumentationlibraryspans", "spans"}
_ENVELOPES |= {"resourcelogs", "scopelogs", "logrecords", "trace", "result"}
_SPAN_IDS = {"spanid", "context.spanid"}

Attributes = dict[str, Any]


@dataclass(frozen=True)
class Span:
    trace: str
    id: str
    parent: str
    name: str
    start: datetime | None
    attributes: Attributes
    events: list[Attributes]
    """Each has its name under `event.name`."""

    def get(self, *names: str) -> Any:
        values = (under(self.attributes, name) for name in names)
        return next((value for value in values if not is_empty(value)), None)


def raw_spans(data: Any) -> Iterator[dict[str, Any]]:
    if isinstance(data, list):
        for item in data:
            yield from raw_spans(item)
    elif isinstance(data, dict):
        context = data.get("context")
        if _SPAN_IDS & {*map(fold, data), *map(fold, context if isinstance(context, dict) else ())}:
            yield data
            return
        for key, value in data.items():
            if fold(key) in _ENVELOPES:
                yield from raw_spans(value)


def read_span(raw: dict[str, Any]) -> Span:
    attributes = _attributes(raw)
    name = as_text(first(raw, "name", "operationName", "eventName"))
    events = [
        _event(event) for event in unpacked(first(raw, "events", "span_events", "logs")) or ()
    ]
    if "body" in raw or "eventName" in raw:  # a log record: an event of the span that it names
        attributes, events = {}, [_event(raw)]
    parent = first(raw, "parentSpanId", "parent_id", "references.0.spanID")
    return Span(
        trace=as_text(first(raw, "traceId", "context.trace_id")),
        id=as_text(first(raw, "spanId", "context.span_id")),
        parent=as_text(parent),
        name=name,
        start=as_time(first(raw, "startTimeUnixNano", "startTime", "timeUnixNano")),
        attributes=attributes,
        events=events,
    )


def under(attributes: Attributes, prefix: str) -> Any:
    """The value of a key, or the tree that the keys below it spell out, as in `a.0.role`."""
    if prefix in attributes:
        return attributes[prefix]
    tree: dict[str, Any] = {}
    below = f"{prefix}."
    for key, value in attributes.items():
        if key.startswith(below):
            *path, leaf = key.removeprefix(below).split(".")
            branch = tree
            for name in path:
                if not isinstance(branch.get(name), dict):
                    branch[name] = {}
                branch = branch[name]
            branch.setdefault(leaf, value)
    return _with_lists(tree) if tree else None


def _with_lists(tree: Any) -> Any:
    if not isinstance(tree, dict):
        return tree
    if numbers := sorted((key for key in tree if key.isdecimal()), key=int):
        return [_with_lists(tree[number]) for number in numbers]
    return {key: _with_lists(value) for key, value in tree.items()}


def _event(raw: dict[str, Any]) -> Attributes:
    body = unpacked(_value(raw.get("body")))
    event = _attributes(raw) | (body if isinstance(body, dict) else {})
    return {"event.name": first(raw, "eventName", "name") or event.get("event", ""), **event}


def _attributes(raw: dict[str, Any]) -> Attributes:
    given = unpacked(first(raw, "attributes", "tags", "fields", "SpanAttributes"))
    if isinstance(given, list):
        return {pair["key"]: _value(pair.get("value")) for pair in given}
    # A data frame has a column for each attribute.
    columns = {k.removeprefix("attributes."): v for k, v in raw.items() if "attributes." in k}
    return dict(_flattened(given or columns, ""))


def _flattened(value: Any, key: str) -> Iterator[tuple[str, Any]]:
    """Phoenix nests attributes. Messages in the GenAI form are values, and stay whole."""
    is_objects = isinstance(value, list) and all(isinstance(item, dict) for item in value)
    if (isinstance(value, dict) or is_objects) and not key.endswith((".messages", ".arguments")):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flattened(item, f"{key}.{name}" if key else str(name))
    elif value is not None:
        yield key, value


def _value(typed: Any) -> Any:
    """OTLP wraps each value in an object that names its type."""
    if not isinstance(typed, dict) or len(typed) != 1:
        return typed or None if isinstance(typed, dict) else typed
    ((kind, value),) = typed.items()
    match fold(kind):
        case "arrayvalue":
            return [_value(item) for item in value.get("values", ())]
        case "kvlistvalue":
            return {pair["key"]: _value(pair.get("value")) for pair in value.get("values", ())}
        case "intvalue":
            return int(value)
        case "stringvalue" | "boolvalue" | "doublevalue" | "bytesvalue":
            return value
    return typed
