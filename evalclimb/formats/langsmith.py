"""LangSmith runs: exports, and the post and patch records that its SDK sends."""

from collections.abc import Iterable, Iterator
from typing import Any

from evalclimb.formats.conversation import Format, Found, as_object, collect
from evalclimb.formats.feedback import score_tags
from evalclimb.formats.fields import as_list, as_text, as_time, field, first, has, unpacked
from evalclimb.formats.record import Record
from evalclimb.formats.traces import Step, StepKind, Traces
from evalclimb.spec.cases import SourceSpec

_KINDS: dict[str, StepKind] = {"llm": "model", "tool": "tool", "retriever": "retrieval"}
# A run's own `session_id` is its project, not a conversation.
_THREADS = [f"extra.metadata.{key}" for key in ("thread_id", "session_id", "conversation_id")]
_HINT = "Export the root runs with their inputs"


def _runs(data: dict[str, Any]) -> list[Any]:
    runs = [*as_list(data.get("post")), *as_list(data.get("patch"))] or [data]
    for run in runs:  # grows as it goes
        runs += as_list(field(run, "child_runs"))
    return runs


def _recognises(data: dict[str, Any]) -> bool:
    return any(has(run, "dotted_order") or has(run, "run_type", "inputs") for run in _runs(data))


def _read(records: Iterable[Record], source: SourceSpec) -> Iterator[Found]:
    traces = Traces(_HINT, keep_fields=bool(source.columns))

    def add(record: Record) -> None:
        for run in _runs(as_object(record)):
            root = as_text(field(run, "dotted_order")).partition(".")[0].partition("Z")[2]
            trace = first(run, "trace_id") or root or first(run, "parent_run_id", "id", "run_id")
            traces.add(trace, _step(record.place, run))

    yield from collect(records, add)
    yield from traces.conversations()


def _step(place: str, run: dict[str, Any]) -> Step:
    parent, kind = as_text(first(run, "parent_run_id")), as_text(field(run, "run_type"))
    stats = unpacked(field(run, "feedback_stats")) or {}
    tags = [tag for name in stats for tag in score_tags(name, field(stats[name], "avg"))]
    if not parent:  # an inner run's tags are the framework's own
        tags += map(as_text, as_list(field(run, "tags")))
        tags += ["logged:error"] * bool(first(run, "error"))
    return Step(
        place=place,
        id=as_text(first(run, "id", "run_id")),
        parent=parent,
        kind=_KINDS.get(kind, "other"),
        name=as_text(field(run, "name")),
        start=as_time(field(run, "start_time")),
        input=None if kind == "embedding" else first(run, "inputs"),
        output=None if kind == "embedding" else first(run, "outputs"),
        thread=as_text(first(run, *_THREADS)),
        tags=tuple(tags),
        fields=run,
    )


LANGSMITH = Format("langsmith", "transcript", _recognises, _read)
