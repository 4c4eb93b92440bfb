import json

import pytest

from evalclimb.api.preview import preview


def said(*texts):
    return [{"role": ["user", "assistant"][at % 2], "content": t} for at, t in enumerate(texts)]


def calls(case):
    return [(call.name, call.arguments, call.result) for call in case.logged.tool_calls]


@pytest.mark.parametrize(
    ("turn", "wanted"),
    [
        ("first", [("a", 0, "b")]),
        ("last", [("c", 2, "d")]),
        ("each", [("a", 0, "b"), ("c", 2, "d")]),
    ],
)
def test_requests_that_repeat_their_history_are_one_conversation(read, turn, wanted):
    rows = [{"messages": said("a", "b", "c", "d")}, {"messages": said("a", "b")}]
    cases = read(rows, turn=turn).cases
    assert [(case.input, len(case.history), case.logged.answer) for case in cases] == wanted
    assert {case.expected for case in cases} == {None}


def test_rows_of_one_thread_are_joined_by_time(read):
    rows = [
        {
            "conversation_id": "t",
            "timestamp": "2024-01-02",
            "messages": said("c", "d"),
            "rating": 1,
        },
        {"conversation_id": "t", "timestamp": "2024-01-01", "messages": said("a", "b")},
    ]
    (case,) = read(rows, turn="last").cases
    assert ([message.text for message in case.history], case.tags) == (
        ["a", "b"],
        ("feedback:negative",),
    )


def test_openai_calls_find_their_results_when_ids_repeat_or_are_missing(read):
    def call(name, arguments):
        return {"id": "1", "function": {"name": name, "arguments": arguments}}

    messages = [
        {"role": "developer", "content": "Rules"},
        {"role": "user", "content": [{"type": "text", "text": "Go"}, {"type": "image_url"}]},
        {"role": "assistant", "content": None, "tool_calls": [call("lost", "{}")]},
        {"role": "assistant", "tool_calls": [call("a", '{"n": 1}'), call("b", "{bad")]},
        {"role": "tool", "tool_call_id": "1", "content": "A"},
        {"role": "tool", "tool_call_id": "1", "content": "B"},
        {"role": "assistant", "function_call": {"name": "c", "arguments": "{}"}},
        {"role": "function", "name": "c", "content": "C"},
        {"role": "assistant", "tool_calls": [{"id": "2", "custom": {"name": "d", "input": "x"}}]},
    ]
    (case,) = read([{"messages": messages}]).cases
    assert (case.input, case.logged.answer) == ("Go\n[image_url]", "")
    assert calls(case) == [
        ("lost", {}, None),
        ("a", {"n": 1}, "A"),
        ("b", "{bad", "B"),
        ("c", {}, "C"),
        ("d", "x", None),
    ]


def test_a_list_of_messages_alone_is_one_conversation(read):
    for content in (json.dumps(said("a", "b")), [said("a", "b"), said("a", "b")]):
        case = read(content, turn="last").cases[0]
        assert case.history == ()
        assert (case.kind, case.input, case.logged.answer) == ("transcript", "a", "b")


def test_a_table_of_messages_gives_a_conversation_for_each_id(read):
    rows = ["1,agent,b,2024-01-02,down", "2,customer,c,2024-01-01,", "1,customer,a,2024-01-01,"]
    one, other = read("\n".join(["Chat ID,Role,Text,Timestamp,Feedback", *rows])).cases
    assert (one.input, one.logged.answer, one.tags) == ("a", "b", ("feedback:negative",))
    assert (other.input, other.logged) == ("c", None)


def test_anthropic_streams_are_reassembled_without_thinking(read):
    events = [
        {"type": "message_start", "message": {}},
        {
            "type": "content_block_start",
            "index": 0,
            "content_block": {"type": "thinking", "thinking": "Hm"},
        },
        {"type": "content_block_start", "index": 1, "content_block": {"type": "text", "text": ""}},
        *(
            {"type": "content_block_delta", "index": 1, "delta": {"type": "text_delta", "text": t}}
            for t in "Hi"
        ),
        {"type": "message_delta", "delta": {"stop_reason": "max_tokens"}},
    ]
    stream = "".join(f"event: x\ndata: {json.dumps(event)}\n\n" for event in events)
    request = {"model": "claude-haiku-5-5", "messages": said("a")}
    found = read(
        [{"request": request, "response": body} for body in ({"body": stream}, events[:-1])],
        turn="last",
    )
    assert found.format == "anthropic_messages"
    assert [(c.logged and c.logged.answer, c.tags) for c in found.cases] == [
        ("Hi", ("logged:max_tokens",)),
        (None, ("logged:error",)),
    ]


def test_batch_results_join_their_requests_in_any_order(read, tmp_path):
    message = {"role": "assistant", "content": [{"type": "text", "text": "B"}]}
    read(
        [{"custom_id": name, "params": {"messages": said(name)}} for name in "ab"], "requests.jsonl"
    )
    results = [
        {"custom_id": "b", "result": {"type": "succeeded", "message": message}},
        {"custom_id": "a", "result": {"type": "errored", "error": {"error": {"type": "x"}}}},
        {"custom_id": "c", "result": {"type": "expired"}},
    ]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, results)))
    found = preview(tmp_path)
    assert [(c.input, c.logged and c.logged.answer) for c in found.cases] == [
        ("a", None),
        ("b", "B"),
    ]
    assert found.skipped[0].place.endswith("a.jsonl, line 3")


def test_sharegpt_tool_turns_pair_up_in_order(read):
    turns = [
        ("system", "s"),
        ("human", "a"),
        ("function_call", '{"name": "f", "arguments": {}}'),
        ("observation", "r"),
        ("gpt", "b"),
    ]
    (case,) = read([{"conversations": [{"from": who, "value": text} for who, text in turns]}]).cases
    assert (case.input, calls(case), case.logged.answer) == ("a", [("f", {}, "r")], "b")


def test_claude_code_keeps_only_what_a_person_typed_on_the_final_branch(read):
    def line(uuid, parent, role, content, **more):
        message = {"role": role, "content": content, "id": more.pop("reply", None)}
        return {
            "type": role,
            "uuid": uuid,
            "parentUuid": parent,
            "sessionId": "s",
            "message": message,
            **more,
        }

    command = "<command-name>/fix</command-name><command-args>the build</command-args>"
    use = {"type": "tool_use", "id": "t", "name": "Bash", "input": {}}
    lines = [
        {"type": "file-history-snapshot"},
        line("0", None, "user", "<command-name>/clear</command-name>"),
        line("1", "0", "user", "<local-command-stdout></local-command-stdout>"),
        line("2", "1", "user", command),
        line("3", "2", "user", "The command's expansion", isMeta=True),
        line("4", "3", "assistant", [{"type": "text", "text": "Looking"}], reply="m"),
        line("5", "4", "assistant", [use], reply="m"),
        line("s", None, "user", "A subagent's task", isSidechain=True),
        line("6", "5", "user", [{"type": "tool_result", "tool_use_id": "t", "content": "ok"}]),
        line("7", "6", "assistant", "Done"),
        line("8", "7", "user", "Rewound"),
        line("9", "8", "assistant", "Never mind"),
        line("10", "7", "user", "<system-reminder>x</system-reminder>Now test it"),
    ]
    first, second = read(lines, turn="each").cases
    assert (first.input, first.logged.answer, second.input) == (
        "/fix the build",
        "Done",
        "Now test it",
    )
    assert (calls(first), len(first.logged.transcript)) == ([("Bash", {}, "ok")], 2)
