"""Files of OpenTelemetry spans, in the GenAI conventions or in OpenInference's.

The envelope is OTLP, Tempo, Jaeger, Phoenix or a flat list. One trace may mix both conventions,
so each span is read by its own.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from evalclimb.ground.formats.blocks import with_blocks
from evalclimb.ground.formats.conversation import Format, Found
from evalclimb.ground.formats.feedback import score_tags
from evalclimb.ground.formats.fields import (
    as_list,
    as_tags,
    as_text,
    as_time,
    decoded,
    field,
    first,
    fold,
    is_empty,
    unpacked,
    unquoted,
)
from evalclimb.ground.formats.record import MISSHAPEN, BadRecordError, Record
from evalclimb.ground.formats.traces import Step, StepKind, read_traces
from evalclimb.ground.spec.cases import SourceSpec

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
        values = (_under(self.attributes, name) for name in names)
        return next((value for value in values if not is_empty(value)), None)


def _raw_spans(data: Any) -> Iterator[dict[str, Any]]:
    if isinstance(data, list):
        for item in data:
            yield from _raw_spans(item)
    elif isinstance(data, dict):
        context = data.get("context")
        if _SPAN_IDS & {*map(fold, data), *map(fold, context if isinstance(context, dict) else ())}:
            yield data
            yield from _raw_spans(data.get("child_spans") or data.get("children"))
            return
        for key, value in data.items():
            if fold(key) in _ENVELOPES:
                yield from _raw_spans(value)


def _read_span(raw: dict[str, Any]) -> Span:
    attributes = _attributes(raw)
    name = as_text(first(raw, "name", "operationName", "eventName"))
    events = [_event(event) for event in decoded(first(raw, "events", "span_events", "logs")) or ()]
    if "body" in raw or "eventName" in raw:  # a log record: an event of the span that it names
        attributes, events = {}, [_event(raw)]
    parent = first(raw, "parentSpanId", "parent_id", "references.0.spanID")
    return Span(
        trace=as_text(first(raw, "traceId", "context.trace_id")),
        id=as_text(first(raw, "spanId", "context.span_id")),
        parent=as_text(parent),
        name=name,
        start=as_time(first(raw, "startTimeUnixNano", "startTime", "timeUnixNano", "timestamp")),
        attributes=attributes,
        events=events,
    )


def _under(attributes: Attributes, prefix: str) -> Any:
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
    given = decoded(first(raw, "attributes", "tags", "fields", "SpanAttributes"))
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


_OPERATIONS: dict[str, StepKind] = {
    "execute_tool": "tool",
    "tool": "tool",
    "retrieval": "retrieval",
    "embeddings": "aside",
    **dict.fromkeys(("invoke_agent", "invoke_workflow", "workflow", "agent", "task"), "other"),
}
_INPUTS = ["gen_ai.input.messages", "gen_ai.prompt", "gen_ai.retrieval.query.text"]
_INPUTS += ["gen_ai.tool.call.arguments", "traceloop.entity.input", "ai.prompt.messages"]
_OUTPUTS = ["gen_ai.output.messages", "gen_ai.completion", "gen_ai.retrieval.documents"]
_OUTPUTS += ["gen_ai.tool.call.result", "traceloop.entity.output", "ai.response.text"]
# Frameworks' own attributes for an input and its output, which are always JSON or plain text.
_OWN_ATTRIBUTES = {
    "gcp.vertex.agent.tool_call_args": "gcp.vertex.agent.tool_response",
    "gcp.vertex.agent.llm_request": "gcp.vertex.agent.llm_response",
    "ai.toolCall.args": "ai.toolCall.result",
    "ai.prompt": "ai.response.object",
    "tool_arguments": "tool_response",
    "mlflow.spanInputs": "mlflow.spanOutputs",
    "langfuse.observation.input": "langfuse.observation.output",
    "braintrust.input_json": "braintrust.output_json",
    "input.value": "output.value",
}
_OWN_OUTPUTS = (*_OWN_ATTRIBUTES.values(), "pydantic_ai.all_messages", "all_messages_events")


def _genai_fields(span: Span) -> dict[str, Any]:
    sources = [span.attributes, *span.events]
    given = _first(sources, _INPUTS) or [_message(e) for e in span.events if _role(e)]
    given = given or _own(span, _OWN_ATTRIBUTES)
    choices = [event for event in span.events if event["event.name"] == "gen_ai.choice"]
    gave = _first(sources, _OUTPUTS) or [_message(event) for event in choices[:1]]
    gave = gave or _own(span, _OWN_OUTPUTS)
    if calls := span.attributes.get("ai.response.toolCalls"):  # the text only announces them
        gave = {"role": "assistant", "content": gave, "tool_calls": calls}
    tool = span.attributes.get("ai.toolCall.name")
    operation = "tool" if tool else span.get("gen_ai.operation.name", "traceloop.span.kind")
    return {
        "kind": _OPERATIONS.get(as_text(operation), "model" if given or gave else "other"),
        "name": as_text(tool or span.get("gen_ai.tool.name", "traceloop.entity.name") or span.name),
        "input": _with_blocks(given) or None,
        "output": _with_blocks(gave) or None,
        "thread": as_text(span.get("gen_ai.conversation.id", "session.id")),
        "tags": tuple(tag for source in sources for tag in _evaluation(source)),
    }


def _own(span: Span, names: Iterable[str]) -> Any:
    return unquoted(next(filter(None, map(span.attributes.get, names)), None))


def _first(sources: list[Attributes], names: list[str]) -> Any:
    values = (_under(source, name) for source in sources for name in names)
    # `gen_ai.prompt.name` names a template, and holds no message.
    return next((v for v in values if v and not (isinstance(v, dict) and set(v) == {"name"})), None)


def _role(event: Attributes) -> str | None:
    match as_text(event["event.name"]).split("."):
        case ["gen_ai", role, "message"]:
            return role
    return None


def _message(event: Attributes) -> dict[str, Any]:
    body = unpacked(event.get("gen_ai.event.content")) or event
    message = unpacked(_under(body, "message") or body)
    if not isinstance(message, dict):
        message = {"content": message}
    parts = {key: _under(message, key) for key in ("content", "tool_calls", "id")}
    return {"role": _role(event) or "assistant", **parts}


def _with_blocks(messages: Any) -> Any:
    return list(map(with_blocks, messages)) if isinstance(messages, list) else messages


def _evaluation(source: Attributes) -> tuple[str, ...]:
    if "gen_ai.evaluation.name" not in source:
        return ()
    values = [first(source, f"gen_ai.evaluation.score.{part}") for part in ("label", "value")]
    return score_tags(source["gen_ai.evaluation.name"], *values)


_SPAN_KINDS: dict[str, StepKind] = {
    "LLM": "model",
    "TOOL": "tool",
    "RETRIEVER": "retrieval",
    **dict.fromkeys(("EMBEDDING", "RERANKER", "EVALUATOR", "GUARDRAIL"), "aside"),
}
_ANNOTATIONS = [
    scope + name for scope in ("", "trace.", "session.") for name in ("annotations", "evaluations")
]


def _is_openinference(span: Span) -> bool:
    return any(key.startswith(("openinference.", "llm.input_messages")) for key in span.attributes)


def _openinference_fields(span: Span) -> dict[str, Any]:
    kind = as_text(span.get("openinference.span.kind") or "LLM").upper()
    messages = span.get("llm.input_messages")
    hidden = "__REDACTED__" in as_text(messages)
    return {
        "kind": _SPAN_KINDS.get(kind, "other"),
        "name": as_text(span.get("tool.name") or span.name),
        "input": None if hidden else messages or _io_value(span, "input"),
        "output": span.get("retrieval.documents", "llm.output_messages")
        or _io_value(span, "output"),
        "thread": as_text(span.get("session.id")),
        "tags": (*as_tags(span.get("tag.tags")), *_annotations(span)),
    }


def _io_value(span: Span, side: str) -> Any:
    value = span.get(f"{side}.value")
    return (
        unquoted(value) if span.attributes.get(f"{side}.mime_type") == "application/json" else value
    )


def _annotations(span: Span) -> list[str]:
    tags: list[str] = []
    for entry in (entry for name in _ANNOTATIONS for entry in as_list(span.get(name))):
        score = first(entry, "annotation", "evaluation") or entry
        annotator = as_text(field(score, "annotator_kind")).upper()
        if annotator not in ("LLM", "CODE"):
            values = field(score, "label"), field(score, "score")
            tags += score_tags(field(score, "name"), *values, by_person=annotator == "HUMAN")
    return tags


_HINT = "Message content is opt-in: check that the instrumentation records it, unredacted"


def _read(records: Iterable[Record], source: SourceSpec) -> Iterator[Found]:
    """Each span is a record of its own, so that a bad one does not cost its whole envelope."""
    spans = (
        Record(record.place, raw)
        for record in records
        for raw in [*_raw_spans(record.data)] or [{}]
    )
    return read_traces(_steps, _HINT, spans, source)


def _steps(record: Record) -> Iterator[tuple[Any, Step]]:
    if not record.data:
        raise BadRecordError("it holds no span")
    span = _read_span(record.data)
    fields = _openinference_fields(span) if _is_openinference(span) else _genai_fields(span)
    about = {"id": span.id, "parent": span.parent, "start": span.start}
    yield span.trace, Step(place=record.place, fields=span.attributes, **about, **fields)


def _holds_spans(data: dict[str, Any]) -> bool:
    return any(
        first(raw, "traceId", "context.trace_id")
        and any("attributes" in key.lower() or key in ("tags", "body") for key in raw)
        for raw in _raw_spans(data)
    )


def _holds_openinference(data: dict[str, Any]) -> bool:
    with suppress(*MISSHAPEN):
        return any(_is_openinference(_read_span(raw)) for raw in _raw_spans(data))
    return False


OPENINFERENCE = Format("openinference", "transcript", _holds_openinference, _read)
OTEL_GENAI = Format("otel_genai", "transcript", _holds_spans, _read)
