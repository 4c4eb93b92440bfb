"""Files of spans. One trace may mix both conventions, so each span is read by its own."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from evalclimb.formats import openinference, otel_genai
from evalclimb.formats.conversation import Format, Found, collect
from evalclimb.formats.fields import first
from evalclimb.formats.record import MISSHAPEN, Record, Skipped
from evalclimb.formats.spans import raw_spans, read_span
from evalclimb.formats.traces import Step, Traces
from evalclimb.spec.cases import SourceSpec

_HINT = "Message content is opt-in: check that the instrumentation records it, unredacted"


def _read(records: Iterable[Record], source: SourceSpec) -> Iterator[Found]:
    traces = Traces(_HINT, keep_fields=bool(source.columns))

    def add(record: Record) -> None:
        span = read_span(record.data)
        convention = openinference if openinference.applies(span) else otel_genai
        about = {"id": span.id, "parent": span.parent, "start": span.start}
        step = Step(place=record.place, fields=span.attributes, **about)
        traces.add(span.trace, step.model_copy(update=convention.step_fields(span)))

    for record in records:
        if not (spans := [Record(record.place, raw) for raw in raw_spans(record.data)]):
            yield Skipped(place=record.place, reason="it holds no span")
        yield from collect(spans, add)
    yield from traces.conversations()


def _holds_spans(data: dict[str, Any]) -> bool:
    return any(
        first(raw, "traceId", "context.trace_id")
        and any("attributes" in key.lower() or key in ("tags", "body") for key in raw)
        for raw in raw_spans(data)
    )


def _holds_openinference(data: dict[str, Any]) -> bool:
    with suppress(*MISSHAPEN):
        return any(openinference.applies(read_span(raw)) for raw in raw_spans(data))
    return False


OPENINFERENCE = Format("openinference", "transcript", _holds_openinference, _read)
OTEL_GENAI = Format("otel_genai", "transcript", _holds_spans, _read)
