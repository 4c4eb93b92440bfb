"""The trace exports of Langfuse, LangSmith, Braintrust and Snowflake, each read into steps."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from evalclimb.ground.formats.conversation import Format, Found, as_object, collect
from evalclimb.ground.formats.feedback import feedback_tags, record_tags, score_tags
from evalclimb.ground.formats.fields import (
    THREADS,
    as_list,
    as_tags,
    as_text,
    as_time,
    decoded,
    field,
    first,
    has,
    unpacked,
    unquoted,
)
from evalclimb.ground.formats.record import BadRecordError, Record, Skipped, TracePart
from evalclimb.ground.formats.table import as_answers
from evalclimb.ground.formats.traces import Step, StepKind, Traces, read_traces
from evalclimb.ground.spec.cases import SourceSpec

_KINDS: dict[str, StepKind] = {
    **dict.fromkeys(("generation", "llm"), "model"),
    **dict.fromkeys(("embedding", "evaluator", "guardrail", "score"), "aside"),
    "tool": "tool",
    "retriever": "retrieval",
}


def _kind(name: Any) -> StepKind:
    return _KINDS.get(as_text(name).lower(), "other")


def _is_langfuse(data: dict[str, Any]) -> bool:
    is_trace = has(data, "id", "timestamp", "input", "output") and not has(data, "expected")
    return (
        (has(data, "observations") and (has(data, "trace") or has(data, "id", "timestamp")))
        or (is_trace and any(has(data, key) for key in ("sessionId", "projectId", "userId")))
        or (has(data, "id", "traceId") and (has(data, "type", "startTime") or _is_score(data)))
    )


def _is_score(data: dict[str, Any]) -> bool:
    return has(data, "traceId", "source", "value")


def _langfuse_steps(record: Record) -> Iterator[tuple[Any, Step]]:
    """A record is a trace's download, or a row of an export of traces, observations or scores."""
    data = as_object(record)
    if _is_score(data):
        yield field(data, "traceId"), Step(place=record.place, tags=_feedback(data))
    elif has(data, "traceId"):
        yield field(data, "traceId"), _observation(record.place, data)
    else:
        trace = field(data, "trace") or data
        yield field(trace, "id"), _trace(record.place, trace)
        # A download lists them twice, and the copy inside the trace lacks their content.
        for inner in as_list(field(data, "observations") or field(trace, "observations")):
            if isinstance(inner, dict):
                yield field(trace, "id"), _observation(record.place, inner)


def _trace(place: str, trace: dict[str, Any]) -> Step:
    tags = [tag for score in as_list(field(trace, "scores")) for tag in _feedback(score)]
    # A batch export has a column for each score's name, and does not say who gave it.
    tags += record_tags(trace)
    return Step(
        place=place,
        id="trace",
        start=as_time(field(trace, "timestamp")),
        input=unquoted(first(trace, "input")),
        output=unquoted(first(trace, "output")),
        thread=as_text(field(trace, "sessionId")),
        tags=tuple(tags),
        fields=trace,
    )


def _observation(place: str, row: dict[str, Any]) -> Step:
    return Step(
        place=place,
        id=as_text(field(row, "id")),
        parent=as_text(field(row, "parentObservationId")) or "trace",
        kind=_kind(field(row, "type")),
        name=as_text(field(row, "name")),
        start=as_time(field(row, "startTime")),
        thread=as_text(field(row, "sessionId")),
        input=unquoted(first(row, "input")),
        output=unquoted(first(row, "output")),
        fields=row,
    )


def _feedback(score: Any) -> tuple[str, ...]:
    source = as_text(field(score, "source")).upper()
    if source == "EVAL":
        return ()
    values = field(score, "stringValue"), field(score, "value")
    return score_tags(field(score, "name"), *values, by_person=source == "ANNOTATION")


LANGFUSE = Format(
    "langfuse",
    "transcript",
    _is_langfuse,
    partial(
        read_traces, _langfuse_steps, "Export the observations too, with their input and output"
    ),
)

# A run's own `session_id` is its project, not a conversation.
_RUN_THREADS = [f"extra.metadata.{key}" for key in ("thread_id", "session_id", "conversation_id")]


def _runs(data: dict[str, Any]) -> list[Any]:
    """A record is a LangSmith run, or the posts and patches that its SDK sends."""
    runs = [*as_list(data.get("post")), *as_list(data.get("patch"))] or [data]
    for run in runs:  # grows as it goes
        runs += as_list(field(run, "child_runs"))
    return runs


def _is_langsmith(data: dict[str, Any]) -> bool:
    return any(has(run, "dotted_order") or has(run, "run_type", "inputs") for run in _runs(data))


def _langsmith_steps(record: Record) -> Iterator[tuple[Any, Step]]:
    for run in _runs(as_object(record)):
        root = as_text(field(run, "dotted_order")).partition(".")[0].partition("Z")[2]
        trace = first(run, "trace_id") or root or first(run, "parent_run_id", "id", "run_id")
        yield trace, _run(record.place, run)


def _run(place: str, run: dict[str, Any]) -> Step:
    parent = as_text(first(run, "parent_run_id"))
    stats = unpacked(field(run, "feedback_stats")) or {}
    tags = [tag for name in stats for tag in score_tags(name, field(stats[name], "avg"))]
    if not parent:  # an inner run's tags are the framework's own
        tags += map(as_text, as_list(field(run, "tags")))
        tags += ["logged:error"] * bool(first(run, "error"))
    return Step(
        place=place,
        id=as_text(first(run, "id", "run_id")),
        parent=parent,
        kind=_kind(field(run, "run_type")),
        name=as_text(field(run, "name")),
        start=as_time(field(run, "start_time")),
        input=first(run, "inputs"),
        output=first(run, "outputs"),
        thread=as_text(first(run, *_RUN_THREADS)),
        tags=tuple(tags),
        fields=run,
    )


LANGSMITH = Format(
    "langsmith",
    "transcript",
    _is_langsmith,
    partial(read_traces, _langsmith_steps, "Export the root runs with their inputs"),
)


def _spans(data: dict[str, Any]) -> list[Any]:
    """A record is a Braintrust span, or a page of them from its API."""
    return [data] if has(data, "input") or has(data, "span_id") else as_list(data.get("events"))


def _is_braintrust(data: dict[str, Any]) -> bool:
    """The rows of its data sets have span ids too, and are cases."""
    return any(
        has(span, "input")
        and any(has(span, key) for key in ("span_id", "root_span_id"))
        and (has(span, "output") or first(span, "span_attributes"))
        and not first(span, "dataset_id")
        for span in _spans(data)
    )


def _braintrust_steps(record: Record) -> Iterator[tuple[Any, Step]]:
    for span in _spans(as_object(record)):
        scores = decoded(field(span, "scores")) or {}
        tags = [tag for name in scores for tag in score_tags(name, scores[name])]
        is_judge = field(span, "span_attributes.purpose") == "scorer"
        parents = as_list(decoded(first(span, "span_parents", "parent_span_id", "parent_id")))
        step = Step(
            place=record.place,
            id=as_text(first(span, "span_id", "id")),
            parent=as_text(parents[0]) if parents else "",
            kind="aside" if is_judge else _kind(first(span, "span_attributes.type", "type")),
            name=as_text(first(span, "span_attributes.name", "name")),
            start=as_time(first(span, "metrics.start", "created", "start_time")),
            input=unquoted(first(span, "input")),
            output=unquoted(first(span, "output")),
            thread=as_text(first(decoded(field(span, "metadata")) or {}, *THREADS)),
            tags=(
                *as_tags(field(span, "tags")),
                *tags,
                *["logged:error"] * bool(first(span, "error")),
            ),
            answers=as_answers(unquoted(field(span, "expected"))),
            fields=span,
        )
        yield first(span, "root_span_id", "trace_id") or step.parent or step.id, step


BRAINTRUST = Format(
    "braintrust",
    "transcript",
    _is_braintrust,
    partial(read_traces, _braintrust_steps, "Export the root spans with their input"),
)

_AI = "ai.observability."
_AGENT = "snow.ai.observability.agent."
_SNOWFLAKE_HINT = (
    "Its text is hidden from a role without READ UNREDACTED AI OBSERVABILITY EVENTS TABLE"
)


def _read_events(records: Iterable[Record], source: SourceSpec) -> Iterator[Found]:
    """Reads rows of Snowflake's AI Observability event table, which TruLens also writes."""
    traces = Traces(_SNOWFLAKE_HINT, source)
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
        for step in _event_steps(record.place, attributes):
            traces.add(trace, step.model_copy(update={"start": start, "alias": record_id}))

    yield from collect(records, add)
    for record_id, rating in ratings:
        if record_id and record_id in trace_of:
            traces.add(trace_of[record_id], rating)
        else:
            reason = "it rates a turn that is not in the export"
            late = {record_id: TracePart(ratings=rating.tags)} if source.block and record_id else {}
            yield Skipped(place=rating.place, reason=reason, traces=late)
    yield from traces.conversations()


def _event_steps(place: str, attributes: dict[str, Any]) -> Iterator[Step]:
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
    value = decoded(first(row, column)) or {}
    if not isinstance(value, dict):
        raise BadRecordError(f"its {column} is not an object")
    return value


SNOWFLAKE = Format(
    "snowflake_events", "transcript", lambda row: has(row, "record_attributes"), _read_events
)
