import copy
import csv
import io
import json
import random

import pytest

from evalclimb.ground.base.errors import InputError
from evalclimb.stages.cases.preview import preview


def pairs(attributes):
    return [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()]


def otlp(*spans):
    return {"resourceSpans": [{"scopeSpans": [{"spans": list(spans)}]}]}


def span(name, attributes, **more):
    return {"traceId": "t", "spanId": name, "name": name, "attributes": pairs(attributes), **more}


def as_csv(rows):
    table = csv.DictWriter(text := io.StringIO(), list({key: 0 for row in rows for key in row}))
    table.writeheader()
    table.writerows(
        {k: v if isinstance(v, str) else json.dumps(v) for k, v in row.items()} for row in rows
    )
    return text.getvalue()


def parts(role, text):
    return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}])


CURRENT = {
    "gen_ai.input.messages": parts("user", "Q"),
    "gen_ai.output.messages": parts("assistant", "A"),
}
RATED = {"gen_ai.evaluation.name": "user_feedback", "gen_ai.evaluation.score.label": "thumbs_down"}
EVENTS = [
    {"name": "gen_ai.system.message", "attributes": pairs({"content": "S"})},
    {"name": "gen_ai.user.message", "attributes": pairs({"content": '[{"text": "Q"}]'})},
    {"name": "gen_ai.choice", "attributes": pairs({"message": '[{"text": "A"}]'})},
]
LOGS = [
    {"traceId": "t", "spanId": "s", "eventName": name, "body": {"stringValue": json.dumps(body)}}
    for name, body in (
        ("gen_ai.user.message", {"content": "Q"}),
        ("gen_ai.choice", {"message": {"content": "A"}}),
    )
]
NESTED = {
    "openinference": {"span": {"kind": "LLM"}},
    "llm": {
        "input_messages": [{"message.role": "user", "message.content": "Q"}],
        "output_messages": [{"message": {"role": "assistant", "content": "A"}}],
    },
}
LANGFUSE = {
    "id": "t",
    "timestamp": "2024-01-01 10:00:00",
    "sessionId": "",
    "input": {"args": [], "kwargs": {"question": "Q"}},
    "output": {"answer": "A"},
}
LANGSMITH = {
    "id": "t",
    "trace_id": "t",
    "run_type": "chain",
    "session_id": "project",
    "inputs": {"question": "Q"},
    "outputs": {"output": "A"},
}
ROOT = {
    "ai.observability.record_id": "r",
    "ai.observability.record_root.input": "Q",
    "snow.ai.observability.agent.response": "A",
}
SNOWFLAKE = {
    "TRACE": {"trace_id": "t"},
    "RECORD": {"name": "AgentV2RequestResponseInfo"},
    "RECORD_ATTRIBUTES": ROOT,
}
TRACES = {
    "otlp": ("otel_genai", otlp(span("http", {}), span("chat", CURRENT))),
    "events": ("otel_genai", otlp(span("chat", {}, events=EVENTS))),
    "log records": ("otel_genai", {"resourceLogs": [{"scopeLogs": [{"logRecords": LOGS}]}]}),
    "jaeger": (
        "otel_genai",
        {
            "data": [
                {
                    "traceID": "t",
                    "spans": [
                        {
                            "traceID": "t",
                            "spanID": "s",
                            "references": [],
                            "tags": [{"key": k, "value": v} for k, v in CURRENT.items()],
                        }
                    ],
                }
            ]
        },
    ),
    "phoenix": (
        "openinference",
        [{"context": {"trace_id": "t", "span_id": "s"}, "attributes": NESTED}],
    ),
    "data frame": (
        "openinference",
        as_csv(
            [
                {
                    "context.trace_id": "t",
                    "context.span_id": "s",
                    "attributes.openinference.span.kind": "CHAIN",
                    "attributes.input.value": "Q",
                    "attributes.output.value": "A",
                }
            ]
        ),
    ),
    "langfuse": ("langfuse", [LANGFUSE]),
    "langfuse csv": ("langfuse", as_csv([LANGFUSE])),
    "langsmith": ("langsmith", [LANGSMITH]),
    "snowflake csv": ("snowflake_events", as_csv([SNOWFLAKE])),
}


@pytest.mark.parametrize("name", TRACES)
def test_each_envelope_gives_the_question_and_the_logged_answer(read, name):
    found = read(TRACES[name][1])
    (case,) = found.cases
    assert (found.format, case.kind, found.skipped) == (TRACES[name][0], "transcript", [])
    assert (case.input, case.logged.answer, case.expected) == ("Q", "A", None)


@pytest.mark.parametrize("names", ["ab", "ba"])
def test_a_trace_is_one_case_across_files_of_both_conventions(tmp_path, names):
    root = {"openinference.span.kind": "CHAIN", "input.value": "Asked", "output.value": "Shown"}
    spans = span("root", root), span("call", CURRENT, parentSpanId="root")
    for name, one in zip(names, spans, strict=True):
        (tmp_path / f"{name}.json").write_text(json.dumps(otlp(one)))

    (case,) = preview(tmp_path).cases

    assert (case.input, case.logged.answer) == ("Asked", "Shown")


def test_numbered_attributes_sort_as_numbers(read):
    prompt = {
        f"gen_ai.prompt.{n}.{key}": value
        for n in range(11)
        for key, value in (("role", ["user", "assistant"][n % 2]), ("content", f"m{n}"))
    }
    (case,) = read(otlp(span("chat", dict(sorted(prompt.items())))), turn="last").cases
    assert [message.text for message in case.history] == [f"m{n}" for n in range(10)]


@pytest.mark.parametrize(
    "attributes",
    [
        {"gen_ai.operation.name": "chat"},
        {"openinference.span.kind": "CHAIN", "input.value": "__REDACTED__"},
    ],
)
def test_a_trace_without_content_says_that_it_is_opt_in(read, attributes):
    with pytest.raises(InputError, match="opt-in"):
        read(otlp(span("chat", attributes)))


def test_peoples_feedback_becomes_a_tag_and_a_judges_does_not(read):
    event = {"name": "gen_ai.evaluation.result", "attributes": pairs(RATED)}
    score = {"id": "s", "traceId": "t", "name": "helpfulness", "value": 0}
    rating = {
        "RECORD": {"name": "CORTEX_AGENT_FEEDBACK"},
        "RECORD_ATTRIBUTES": {"ai.observability.record_id": "r"},
        "VALUE": {"positive": False},
    }
    for content in (
        otlp(span("chat", CURRENT, events=[event])),
        [score | {"source": "ANNOTATION"}, LANGFUSE],
        [LANGSMITH | {"feedback_stats": {"user_score": {"n": 1, "avg": 0}}}],
        [rating, SNOWFLAKE],
    ):
        assert read(content).cases[0].tags == ("feedback:negative",)
    assert read([score | {"source": "EVAL", "name": "user-feedback"}, LANGFUSE]).cases[0].tags == ()


def test_langsmith_joins_threads_but_not_projects_and_keeps_tools_and_passages(read):
    def run(name, question, **more):
        return LANGSMITH | {"id": name, "trace_id": name, "inputs": {"question": question}, **more}

    thread = {"extra": {"metadata": {"thread_id": "x"}}}
    child = {"trace_id": "2", "parent_run_id": "2", "start_time": "2024-01-02T00:00:01"}
    runs = [
        child
        | {
            "id": "a",
            "run_type": "retriever",
            "inputs": {"query": "rewritten"},
            "outputs": {"documents": [{"page_content": "P"}]},
        },
        child
        | {
            "id": "b",
            "run_type": "tool",
            "name": "f",
            "inputs": {"n": 1},
            "outputs": {"output": "R"},
        },
        run("2", "Second", start_time="2024-01-02", **thread),
        run("1", "First", start_time="2024-01-01", **thread),
        run("3", "Alone"),
    ]
    alone, case = read(runs, turn="last").cases
    assert (alone.history, case.input, case.history[0].text) == ((), "Second", "First")
    assert (case.logged.context, case.logged.tool_calls[0].result, case.logged.answer) == (
        ("P",),
        "R",
        "A",
    )


@pytest.mark.parametrize("name", [name for name in TRACES if not isinstance(TRACES[name][1], str)])
def test_a_field_of_any_type_never_crashes_a_reader(read, name):
    def slots(value):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            if isinstance(value[key], dict | list):
                yield from slots(value[key])

    rng, outcomes = random.Random(0), set()
    for _ in range(40):
        content = copy.deepcopy(TRACES[name][1])
        holder, key = rng.choice(list(slots(content)))
        holder[key] = rng.choice([None, 7, "x", [], [7], {}, {"x": []}, True])
        try:
            outcomes.add(bool(read(content).cases))
        except InputError:
            outcomes.add(False)
    assert True in outcomes


def chat(*texts):
    """Messages written as `user: Hello`."""
    return [dict(zip(("role", "content"), text.split(": "), strict=True)) for text in texts]


def steps(*rows, trace="t"):
    """Braintrust spans, in order of time, from each one's id, parent, type, input and output."""
    return [
        {
            "span_id": name,
            "root_span_id": trace,
            "span_parents": [parent] if parent else None,
            "span_attributes": {"type": kind, "name": name},
            "metrics": {"start": 1772445600 + at},
            "input": given,
            "output": gave,
        }
        for at, (name, parent, kind, given, gave) in enumerate(rows)
    ]


ASKS = chat("user: Why?")
TURNS = {
    "an instruction sent as the user": steps(
        ("root", "", "task", "Why?", None),
        ("call", "root", "llm", chat("user: Be brief", "user: Why?", "user: Cite"), "Because"),
    ),
    "a template beside the question": steps(
        ("root", "", "task", {"prompt": "You are {x}", "user_query": "Why?"}, "Because")
    ),
    "observations sent as the user": steps(
        ("root", "", "task", {"task": "Why?"}, "Because"),
        (
            "call",
            "root",
            "llm",
            chat("user: New task:\nWhy?", "assistant: Thought", "user: Observed"),
            "Thought again",
        ),
    ),
    "an input that is a printed object": steps(
        ("root", "", "task", "Run(messages=[Message(role='user', content='Why?')])", None),
        ("call", "root", "llm", ASKS, "Because"),
    ),
    "an answer deep inside wrappers": steps(
        ("root", "", "task", "Why?", json.loads('{"output": ' * 60 + '"Because"' + "}" * 60))
    ),
    "a hand-off between agents": steps(
        ("root", "", "task", None, None),
        ("triage", "root", "task", "Why?", "Passing you to billing"),
        ("one", "triage", "llm", ASKS, "Passing you to billing"),
        ("billing", "root", "task", None, None),
        ("two", "billing", "llm", chat("user: Why?", "assistant: Passing you on"), "Because"),
    ),
    "a router before a template": steps(
        ("router", "", "llm", ASKS, "billing"),
        ("answer", "", "llm", chat("user: Use the passages. Why?"), "Because"),
    ),
    "a title before the answer": steps(
        ("title", "", "llm", chat("user: Write a title for Why?"), "Reasons"),
        ("answer", "", "llm", ASKS, "Because"),
    ),
    "a title after the answer": steps(
        ("answer", "", "llm", ASKS, "Because"),
        ("title", "", "llm", chat("user: Write a title for Why? Because"), "Reasons"),
    ),
    "a judge's own calls": steps(
        ("root", "", "task", "Why?", None),
        ("answer", "root", "llm", ASKS, "Because"),
        ("judge", "root", "score", "Why?", {"score": 1}),
        ("verdict", "judge", "llm", ASKS, "Pass"),
    ),
    "a state whose answer is not in its messages": steps(
        ("root", "", "task", {"messages": ASKS}, {"messages": ASKS, "answer": "Because"})
    ),
    "an answer given to a tool": steps(
        (
            "call",
            "",
            "llm",
            ASKS,
            {"tool_calls": [{"name": "final_answer", "arguments": {"answer": "Because"}}]},
        )
    ),
}


@pytest.mark.parametrize("name", TURNS)
def test_a_trace_gives_the_persons_words_and_the_final_reply(read, name):
    (case,) = read(TURNS[name], turn="each").cases
    assert (case.input, case.history, case.logged.answer) == ("Why?", (), "Because")


def test_words_before_a_last_tool_call_are_no_answer_and_nor_is_an_earlier_calls(read):
    reply = {"role": "assistant", "content": "Let me look", "tool_calls": [{"name": "find"}]}
    found = read(steps(("router", "", "llm", ASKS, "billing"), ("agent", "", "llm", ASKS, reply)))
    assert (found.cases[0].logged.answer, found.cases[0].logged.tool_calls[0].name) == ("", "find")


def test_turns_that_only_a_model_saw_are_history_unless_a_trace_names_them(read):
    def trace(*said, answer):
        call = ("call", "root", "llm", chat(*said), answer)
        return steps(("root", "", "task", said[-1][6:], answer), call, trace=answer)

    first = trace("user: Why?", answer="Because")
    second = trace("user: Why?", "assistant: Because", "user: Sure?", answer="Yes")
    (alone,) = read(second).cases
    assert (alone.input, len(alone.history), alone.logged.answer) == ("Sure?", 2, "Yes")
    assert [case.input for case in read(second + first, turn="each").cases] == ["Why?", "Sure?"]


def test_a_braintrust_data_set_is_cases_and_an_experiment_keeps_its_expected_answer(read):
    row = {"span_id": "s", "input": "Why?", "expected": "Because"}
    assert read([row | {"dataset_id": "d", "output": None}]).cases[0].logged is None
    (case,) = read({"events": [row | {"output": "No idea"}]}).cases
    assert (case.expected, case.logged.answer) == ("Because", "No idea")
