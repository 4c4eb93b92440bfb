"""Rows of Snowflake's AI Observability event table, which TruLens also writes."""

import ast
from collections.abc import Iterable, Iterator
from typing import Any

from evalclimb.formats.columns import as_answers
from evalclimb.formats.conversation import Format, Found, as_object, collect
from evalclimb.formats.feedback import feedback_tags
from evalclimb.formats.fields import as_tags, as_text, as_time, first, has, unpacked
from evalclimb.formats.record import MAX_INPUT_CHARS, BadRecordError, Record, Skipped
from evalclimb.formats.traces import Step, Traces
from evalclimb.spec.cases import SourceSpec

_AI = "ai.observability."
_AGENT = "snow.ai.observability.agent."
_HINT = "Its text is hidden from a role without READ UNREDACTED AI OBSERVABILITY EVENTS TABLE"


def _read(records: Iterable[Record], source: SourceSpec) -> Iterator[Found]:
    traces = Traces(_HINT, keep_fields=bool(source.columns))
    trace_of: dict[str, str] = {}
    ratings: list[tuple[str, Step]] = []

    def add(record: Record) -> None:
        row = as_object(record)
        attributes, about = _object(row, "record_attributes"), _object(row, "record")
        record_id = as_text(attributes.get(f"{_AI}record_id"))
        if about.get("name") == "CORTEX_AGENT_FEEDBACK":
            value = _object(row, "value")
            tags = (*feedback_tags(value.get("positive")), *as_tags(value.get("categories")))
            ratings.append((record_id, Step(place=record.place, tags=tags)))
            return
        trace = as_text(_object(row, "trace").get("trace_id")) or record_id
        trace_of[record_id] = trace
        start = as_time(first(row, "start_timestamp", "timestamp"))
        for step in _steps(record.place, attributes):
            traces.add(trace, step.model_copy(update={"start": start}))

    yield from collect(records, add)
    for record_id, rating in ratings:
        if record_id and record_id in trace_of:
            traces.add(trace_of[record_id], rating)
        else:
            yield Skipped(place=rating.place, reason="it rates a turn that is not in the export")
    yield from traces.conversations()


def _steps(place: str, attributes: dict[str, Any]) -> Iterator[Step]:
    def get(*names: str) -> Any:
        return next((attributes[name] for name in names if name in attributes), None)

    thread = as_text(get(f"{_AGENT}thread_id"))
    question = as_text(get(f"{_AI}record_root.input"))
    yield Step(
        place=place,
        id="root",  # the question, the answer and the thread may be on three rows
        input=question or None,
        output=get(f"{_AI}record_root.output", f"{_AGENT}response"),
        thread="" if thread == "0" else thread,
        answers=as_answers(get(f"{_AI}record_root.ground_truth_output")),
        fields=attributes if question else None,
    )
    found = get(f"{_AI}retrieval.retrieved_contexts", f"{_AGENT}tool.cortex_search.results")
    if found:
        yield Step(place=place, parent="root", kind="retrieval", output=found)
    tools: dict[str, dict[str, Any]] = {}
    for key, value in attributes.items():
        if key.startswith(f"{_AGENT}tool."):
            tool, _, part = key.removeprefix(f"{_AGENT}tool.").partition(".")
            tools.setdefault(tool, {})[part] = value
    for tool, parts in tools.items():
        arguments = first(parts, "query", "argument.value", "messages")
        result = first(parts, "results", "result", "sql_query")
        if arguments or result:
            name = as_text(parts.get("name") or tool)
            yield Step(
                place=place, parent="root", kind="tool", name=name, input=arguments, output=result
            )


def _object(row: dict[str, Any], column: str) -> dict[str, Any]:
    """An export writes an object as JSON text, and pandas as a Python literal."""
    value = unpacked(first(row, column)) or {}
    if isinstance(value, str) and len(value) <= MAX_INPUT_CHARS:
        try:
            value = ast.literal_eval(value)  # reads literals only, and runs nothing
        except (ValueError, SyntaxError, MemoryError):
            value = None
    if not isinstance(value, dict):
        raise BadRecordError(f"its {column} is not an object")
    return value


SNOWFLAKE = Format(
    "snowflake_events", "transcript", lambda row: has(row, "record_attributes"), _read
)
