import json

import pytest

from evalclimb.engine.dataset.admit import gradable
from evalclimb.engine.dataset.case_sets import latest_cases
from evalclimb.engine.graders.json_checks import SchemaCheck
from evalclimb.engine.graders.specs import case_graders
from evalclimb.ground.base.conversation import Message, Output, ToolCall
from evalclimb.ground.base.errors import InputError
from tests.graders.doubles import built

HANDWRITTEN = """
cases:
  - input: 007
    expected: No
    also_accepted: [1.10, false]
    history: [{role: user, content: Hi}, {assistant: Hello}]
    follow_ups: [And then?]
    fixtures: {notes/a.txt: 12}
    graders:
      - {type: contains, value: 007, negate: true}
      - {type: tool_calls, called: [{name: refund, arguments: {order: 7}}]}
    must_pass: yes
    expects_refusal: true
    tags: [2024, b]
    split: sealed
    logged:
      answer: Maybe
      context: [A passage]
      tool_calls: [{name: f, arguments: {n: 1}, result: ok}]
  - Just a question
  - {input: Short, logged: An answer, context: One passage, owner: Ana}
"""


def test_a_handwritten_case_can_set_every_field(read):
    found = read(HANDWRITTEN)
    full, bare, short = found.cases
    assert (full.input, full.expected, full.also_accepted) == ("007", "No", ("1.10", "false"))
    assert full.history == (
        Message(role="user", text="Hi"),
        Message(role="assistant", text="Hello"),
    )
    assert (full.follow_ups, full.fixtures) == (("And then?",), {"notes/a.txt": "12"})
    assert full.graders == (
        {"type": "contains", "value": ["007"], "negate": True},
        {"type": "tool_calls", "called": [{"name": "refund", "arguments": {"order": 7}}]},
    )
    assert (full.must_pass, full.expects_refusal, full.tags, full.split) == (
        True,
        True,
        ("2024", "b"),
        "sealed",
    )
    assert (full.logged.answer, full.logged.context) == ("Maybe", ("A passage",))
    assert full.logged.tool_calls == [ToolCall(name="f", arguments={"n": 1}, result="ok")]
    assert (bare.input, short.logged.answer, short.logged.context) == (
        "Just a question",
        "An answer",
        ("One passage",),
    )
    assert "owner" in found.notes[-1]


@pytest.mark.parametrize(
    ("mistake", "reason"),
    [
        ({"expcted": "a"}, "Did you mean `expected`?"),
        ({"must_pass": "perhaps"}, "must_pass: Input should be a valid boolean"),
        ({"fixtures": {"../x": ""}}, "inside the trial's folder"),
        ({"graders": [{"type": "python", "python": "a.py:f"}]}, "'python'"),
        ({"history": [{"role": "narrator", "content": "x"}]}, "unknown role 'narrator'"),
        ({"history": [{"speaker": "me", "says": "x"}]}, "role"),
    ],
)
def test_a_mistake_in_a_case_skips_it_with_the_reason(read, mistake, reason):
    found = read([{"input": "good"}, {"input": "bad", **mistake}])
    assert len(found.cases) == 1
    assert reason in found.skipped[0].reason


def test_a_hash_that_cuts_an_unquoted_value_is_pointed_out(read):
    text = '- input: Order #12 is late\n- input: "Order #13"\n- input: Fine # a comment\n'
    (note,) = read(text).notes
    assert "line 1: YAML takes the text after ` #` for a comment" in note


def test_inspect_samples_keep_messages_targets_and_choices(read):
    asked = [
        {"role": "system", "content": "Be brief"},
        {"role": "user", "content": [{"type": "text", "text": "2+2?"}]},
    ]
    choice = {"input": "Pick", "choices": ["x", 5], "target": "B", "metadata": {"level": "easy"}}
    found = read([{"input": asked, "target": [4, "four"]}, choice])
    chat, picked = found.cases
    assert (found.format, chat.input, chat.expected, chat.also_accepted) == (
        "inspect",
        "2+2?",
        "4",
        ("four",),
    )
    assert (picked.input, picked.expected, picked.tags) == (
        "Pick\n\nA) x\nB) 5",
        "B",
        ("level:easy",),
    )


@pytest.mark.parametrize(
    ("cell", "grader"),
    [
        ("note: this", {"type": "exact", "value": ["note: this"], "case_sensitive": True}),
        (
            "not-icontains: A",
            {
                "type": "contains",
                "value": ["A"],
                "match": "all",
                "case_sensitive": False,
                "negate": True,
            },
        ),
        (
            "contains-any:a, b",
            {"type": "contains", "value": ["a", "b"], "match": "any", "case_sensitive": True},
        ),
        (
            'contains-all:""1,000"", in stock,',
            {
                "type": "contains",
                "value": ["1,000", "in stock"],
                "match": "all",
                "case_sensitive": True,
            },
        ),
        ("starts-with:1.", {"type": "regex", "pattern": r"^1\."}),
        ("is-json", {"type": "json_schema", "embedded": False}),
        ("grade: Mentions {{q}}", {"type": "rubric", "criteria": [{"text": "Mentions why"}]}),
    ],
)
def test_a_promptfoo_cell_becomes_a_grader(read, cell, grader):
    (case,) = read(f'q,__expected1,__expected2\nwhy,"{cell}",\n').cases
    assert (case.input, case.graders) == ("why", (grader,))


@pytest.mark.parametrize(
    "cell", ["python:open('ran','w')", "fn:1", "file://a.js", "similar(0.8):x", "regex:("]
)
def test_other_assertions_are_kept_listed_and_never_run(read, cell, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = read(f'q,__expected\nwhy,"{cell}"\n')
    assert (found.cases[0].graders, len(found.cases[0].unchecked)) == ((), 1)
    assert "is not checked" in found.notes[0]
    assert not (tmp_path / "ran").exists()


CONFIG = """
prompts: ["Say {{ text }} in {{language}}"]
defaultTest: {vars: {language: French}, assert: [{$ref: "#/shared/short"}]}
shared: {short: {type: not-contains, value: sorry}}
tests:
  - vars: {text: [one, two], right: un}
    assert: [{type: equals, value: "{{right}}"}]
  - file://more.csv
  - file://generate.py:tests
  - vars: {text: file://../private.txt}
scenarios:
  - config: [{vars: {language: German}}]
    tests: [{vars: {text: "file://long.txt"}}]
"""


def test_a_promptfoo_configuration_is_flattened_without_its_answer_key(read, tmp_path):
    (tmp_path / "more.csv").write_text("text,__expected\nthree,trois\n")
    (tmp_path / "long.txt").write_text("four\n")
    found = read(CONFIG, "promptfooconfig.yaml")
    assert [(case.input, case.expected, len(case.graders)) for case in found.cases] == [
        ("language: French\ntext: one", "un", 2),
        ("language: French\ntext: two", "un", 2),
        ("language: French\ntext: three", "trois", 2),
        ("language: German\ntext: four", None, 1),
    ]
    code, outside = (item.reason for item in found.skipped)
    assert ("never loaded" in code, "outside the suite's folder" in outside) == (True, True)
    assert read(CONFIG, "promptfooconfig.yaml", input="text").cases[0].input == "one"


@pytest.mark.parametrize(
    ("value", "right", "wrong"),
    [
        ("{a: 1, b.c: [x]}", '{"b.c":["x"],"a":1.0}', '{"a":1,"b.c":["x"],"d":2}'),
        ("[1, x]", '[1,"x"]', '["1","x"]'),
    ],
)
def test_promptfoo_equals_compares_a_whole_object_or_list(read, value, right, wrong):
    (case,) = read(f"- vars: {{q: why}}\n  assert: [{{type: equals, value: {value}}}]\n").cases
    (spec,) = case_graders(case).values()
    check = SchemaCheck(spec.shape, "test")
    passed = [check(spec, case, Output(answer=it))[0] for it in (right, case.expected, wrong)]
    assert passed == [True, True, False]


def test_a_promptfoo_list_stays_whole_on_request_and_limits_keep_no_case_from_running(read):
    shared = {
        "options": {"disableVarExpansion": True},
        "assert": [{"type": "latency", "threshold": 9}],
    }
    test = {"vars": {"q": ["a", "b"]}, "assert": [{"type": "contains-all", "value": "{{q}}x"}]}
    found = read({"defaultTest": shared, "tests": [test]})
    (case,) = found.cases
    assert (case.input, case.graders[0]["value"], case.unchecked) == ('["a", "b"]', ["a", "bx"], ())
    assert "latency assertions fail no case" in found.notes[0]


def test_a_promptfoo_variable_that_may_be_the_answer_key_stops_the_reading(read):
    rows = "q,facts,__expected\nWhy?,Because,grade: Agrees with {{facts}}\n"
    with pytest.raises(InputError, match=r"'facts' could be the answer key.*`input: \[q\]`"):
        read(rows)
    assert read(rows, input="q").cases[0].input == "Why?"


def test_an_inspect_log_gives_the_samples_own_input_its_target_and_the_answer(read):
    messages = [
        {"role": "user", "content": "Think, then: 2+2?"},
        {"role": "assistant", "text": "5"},
    ]
    sample = {"id": 1, "epoch": 1, "input": "2+2?", "target": ["4", "four"], "messages": messages}
    (case,) = read({"version": 2, "eval": {"task": "sums"}, "samples": [sample]}).cases
    assert (case.input, case.expected, case.also_accepted) == ("2+2?", "4", ("four",))
    assert case.logged.answer == "5"


@pytest.mark.parametrize(
    "content",
    [
        [{"inputs": {"ask": "2+2?"}, "outputs": {"sum": 4}}],
        [
            {
                "inputs": {"messages": [["human", "2+2?"]]},
                "outputs": {"output": {"type": "ai", "content": "4"}},
            }
        ],
        "input_question,output_answer\n2+2?,4\n",
    ],
)
def test_a_langsmith_examples_output_is_its_expected_answer(read, content):
    (case,) = read(content).cases
    assert (case.input, case.expected, case.logged) == ("2+2?", "4", None)


def test_a_langsmith_example_with_several_inputs_keeps_them_all_and_says_so(read):
    found = read([{"inputs": {"question": "Why?", "context": "P"}, "outputs": {"answer": "So"}}])
    assert found.cases[0].input == '{"question": "Why?", "context": "P"}'
    assert "`input: inputs.question`" in found.notes[0]


def test_a_scenario_and_metadata_come_from_a_cases_keys_or_from_named_columns(read):
    written = "- scenario: You want a refund\n  metadata: {tier: 2}\n- {input: Hi, metadata: old}\n"
    played, plain = read(written).cases
    assert (played.input, played.scenario, played.metadata) == (
        "",
        "You want a refund",
        {"tier": 2},
    )
    assert plain.metadata == {}
    (row,) = read("Goal,Tier\nA refund,gold\n", scenario="goal", metadata="tier").cases
    assert (row.input, row.scenario, row.metadata) == ("", "A refund", {"tier": "gold"})


def test_a_case_runs_only_if_each_assertion_that_counts_is_checked(write_eval):
    fine, code = {"type": "contains", "value": "a"}, {"type": "javascript", "value": "false"}
    asserted = [
        ("plain", [fine]),
        ("code", [fine, code]),
        ("optional", [fine, code | {"weight": 0}]),
        ("twice", [fine]),
        ("twice", [code]),
    ]
    tests = [{"vars": {"q": text}, "assert": assertions} for text, assertions in asserted]
    files = {"suite.json": json.dumps(tests)}
    context = built(
        write_eval(
            files=files,
            cases=[{"path": "suite.json"}],
            graders=[{"type": "contains", "value": "a"}],
        )
    )

    running = gradable(context.eval_file, latest_cases(context.history))

    assert sorted(case.input for case in running) == ["optional", "plain"]
