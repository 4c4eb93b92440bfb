"""A trace that a block delivers in several pulls gives the case that one pull would."""

import json
import sqlite3
from itertools import count
from types import SimpleNamespace

import pytest

from evalclimb import Eval
from evalclimb.blocks import FileSource, SqlSource
from evalclimb.engine.dataset.case_sets import successors
from tests.formats.test_traces import RATED, otlp, parts, span

pytestmark = pytest.mark.slow

QUESTION = "Where is my parcel? I am kim@example.org"
REDACTED = "Where is my parcel? I am [EMAIL_000001]"
OBSERVED = {"traceId": "t", "startTime": "2027-01-01T10:00:00Z"}
AI = "ai.observability."
TRACES = {
    "otel": {
        "call": otlp(
            span(
                "call",
                {
                    "gen_ai.input.messages": parts("user", f"Answer this: {QUESTION}"),
                    "gen_ai.output.messages": parts("assistant", "draft"),
                },
                parentSpanId="root",
            )
        ),
        "root": otlp(
            span(
                "root",
                {"openinference.span.kind": "CHAIN", "input.value": QUESTION, "output.value": "A"},
            )
        ),
        "rating": otlp(span("rating", RATED, parentSpanId="root")),
    },
    "langfuse": {
        "call": {"id": "o", "type": "TOOL", "name": "track", "output": "Leeds", **OBSERVED},
        "root": {"id": "t", "timestamp": 0, "input": QUESTION, "output": "A", "projectId": "p"},
        "rating": {"id": "s", "traceId": "t", "source": "API", "name": "feedback", "value": 0},
    },
    "snowflake": {
        "call": {
            "trace": {"trace_id": "t"},
            "record_attributes": {f"{AI}record_id": "r", f"{AI}record_root.output": "A"},
        },
        "root": {
            "trace": {"trace_id": "t"},
            "record_attributes": {f"{AI}record_id": "r", f"{AI}record_root.input": QUESTION},
        },
        "rating": {
            "record": {"name": "CORTEX_AGENT_FEEDBACK"},
            "record_attributes": {f"{AI}record_id": "r"},
            "value": {"positive": False},
        },
    },
}
OTHER = {"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]}


@pytest.fixture
def block(prefect, build):
    """Saves a block over a folder, and gives a function that delivers records and builds."""
    logs, numbers = build.folder / "logs", count()
    logs.mkdir()
    (logs / "other.json").write_text(json.dumps(OTHER))
    FileSource(path=str(logs)).save("late", overwrite=True)
    spec = {"name": "eval", "app": {"logged": True}, "cases": [{"block": "late"}]}
    (build.folder / "eval.yaml").write_text(json.dumps(spec))

    def deliver(*records):
        for record in records:
            (logs / f"{next(numbers)}.jsonl").write_text(json.dumps(record))
        return Eval(build.folder / "eval.yaml").build()

    return SimpleNamespace(deliver=deliver, logs=logs)


def traced(build):
    (case,) = (case for text, case in build.cases.items() if text != "Hi")
    return case


@pytest.mark.parametrize(
    ("form", "order"),
    [
        ("otel", "call root rating"),
        ("langfuse", "rating root call"),
        ("snowflake", "root rating call"),
    ],
)
def test_late_parts_join_their_trace(block, build, form, order):
    for name in order.split():
        result = block.deliver(TRACES[form][name])

    case = traced(build)
    assert (case.input, case.logged.answer, case.tags) == (REDACTED, "A", ("feedback:negative",))
    assert ("Leeds" in case.model_dump_json()) == (form == "langfuse")
    assert (result.skipped, "kim@" in build.stored_text) == ([], False)


def test_a_case_that_a_late_span_changes_keeps_its_place_or_stays_purged(block, build):
    trace = TRACES["otel"]
    again = json.loads(json.dumps(trace).replace('"t"', '"u"').replace("my parcel", "the insulin"))
    block.deliver(trace["call"], again["call"])
    before = {"insulin" in text: case for text, case in build.cases.items() if text != "Hi"}
    build.purge(before[True].id)

    block.deliver(trace["root"], again["root"])

    case = traced(build)
    assert (case.input, case.split, case.group) == (REDACTED, before[False].split, before[False].id)
    assert successors(build.context.history) == {before[False].id: case.id}
    assert "insulin" not in build.stored_text


def test_a_trace_stays_one_case_if_its_earlier_records_are_gone(block, build):
    trace = TRACES["otel"]
    block.deliver(trace["call"])
    (block.logs / "0.jsonl").unlink()

    result = block.deliver(trace["root"], trace["rating"])

    assert (traced(build).logged.answer, traced(build).tags) == ("draft", ("feedback:negative",))
    assert "no longer has the earlier ones" in result.notes[-1]


def test_rows_are_asked_for_again_even_beyond_the_lookback(block, build):
    execute = sqlite3.connect(build.folder / "logs.db", isolation_level=None).execute
    execute("CREATE TABLE events (id, created_at, trace, record_attributes)")
    source = SqlSource(url=f"sqlite:///{build.folder}/logs.db", query="SELECT * FROM events")
    source.model_copy(update={"lookback_days": 1}).save("rows", overwrite=True)
    path = build.folder / "eval.yaml"
    path.write_text(path.read_text().replace("late", "rows"))
    events = TRACES["snowflake"]
    other = {"trace": {"trace_id": "u"}, "record_attributes": {f"{AI}record_root.input": "Hi"}}
    for day, event in ((1, events["root"]), (5, other), (6, events["call"])):
        row = day, f"2027-01-0{day} 12:00:00", *map(json.dumps, event.values())
        execute("INSERT INTO events VALUES (?, ?, ?, ?)", row)
        block.deliver()

    assert (traced(build).input, traced(build).logged.answer) == (REDACTED, "A")
