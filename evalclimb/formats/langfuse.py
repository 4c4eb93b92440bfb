"""Langfuse: a trace's download, and batch exports of traces, observations and scores."""

from collections.abc import Iterable, Iterator
from typing import Any

from evalclimb.formats.conversation import Format, Found, as_object, collect
from evalclimb.formats.feedback import record_tags, score_tags
from evalclimb.formats.fields import as_list, as_text, as_time, field, first, has
from evalclimb.formats.record import Record
from evalclimb.formats.traces import Step, StepKind, Traces
from evalclimb.spec.cases import SourceSpec

_KINDS: dict[str, StepKind] = {"GENERATION": "model", "TOOL": "tool", "RETRIEVER": "retrieval"}
_NOT_THE_APP = {"EMBEDDING", "EVALUATOR", "GUARDRAIL"}
_HINT = "Export the observations too, with their input and output"


def _recognises(data: dict[str, Any]) -> bool:
    is_trace = has(data, "id", "timestamp", "input", "output") and not has(data, "expected")
    return (
        (has(data, "observations") and (has(data, "trace") or has(data, "id", "timestamp")))
        or (is_trace and any(has(data, key) for key in ("sessionId", "projectId", "userId")))
        or (has(data, "id", "traceId") and (has(data, "type", "startTime") or _is_score(data)))
    )


def _is_score(data: dict[str, Any]) -> bool:
    return has(data, "traceId", "source", "value")


def _read(records: Iterable[Record], source: SourceSpec) -> Iterator[Found]:
    traces = Traces(_HINT, keep_fields=bool(source.columns))

    def add(record: Record) -> None:
        data = as_object(record)
        if _is_score(data):
            traces.add(field(data, "traceId"), Step(place=record.place, tags=_feedback(data)))
        elif has(data, "traceId"):
            traces.add(field(data, "traceId"), _observation(record.place, data))
        else:
            trace = field(data, "trace") or data
            traces.add(field(trace, "id"), _trace(record.place, trace))
            # A download lists them twice, and the copy inside the trace lacks their content.
            for inner in as_list(field(data, "observations") or field(trace, "observations")):
                if isinstance(inner, dict):
                    traces.add(field(trace, "id"), _observation(record.place, inner))

    yield from collect(records, add)
    yield from traces.conversations()


def _trace(place: str, trace: dict[str, Any]) -> Step:
    tags = [tag for score in as_list(field(trace, "scores")) for tag in _feedback(score)]
    # A batch export has a column for each score's name, and does not say who gave it.
    tags += record_tags(trace)
    return Step(
        place=place,
        id="trace",
        start=as_time(field(trace, "timestamp")),
        input=first(trace, "input"),
        output=first(trace, "output"),
        thread=as_text(field(trace, "sessionId")),
        tags=tuple(tags),
        fields=trace,
    )


def _observation(place: str, row: dict[str, Any]) -> Step:
    kind = as_text(field(row, "type")).upper()
    content = () if kind in _NOT_THE_APP else ("input", "output")
    return Step(
        place=place,
        id=as_text(field(row, "id")),
        parent=as_text(field(row, "parentObservationId")) or "trace",
        kind=_KINDS.get(kind, "other"),
        name=as_text(field(row, "name")),
        start=as_time(field(row, "startTime")),
        thread=as_text(field(row, "sessionId")),
        fields=row,
        **{key: first(row, key) for key in content},
    )


def _feedback(score: Any) -> tuple[str, ...]:
    source = as_text(field(score, "source")).upper()
    if source == "EVAL":
        return ()
    values = field(score, "stringValue"), field(score, "value")
    return score_tags(field(score, "name"), *values, by_person=source == "ANNOTATION")


LANGFUSE = Format("langfuse", "transcript", _recognises, _read)
