import json

import pytest

from evalclimb.cases.case import Case
from evalclimb.conversation import Message, Output, ToolCall
from evalclimb.errors import InputError
from evalclimb.graders.number import check_number, read_number
from evalclimb.graders.roster import guardrails, panel_fingerprint
from evalclimb.project import Project
from evalclimb.spec.graders import NumberSpec
from evalclimb.trials.trial import combined
from tests.graders.doubles import grade, rubric

PERSON = {"type": "object", "properties": {"age": {"type": "integer"}}, "required": ["age"]}
EXACT, CONTAINS, NUMBER = {"type": "exact"}, {"type": "contains"}, {"type": "number"}
FIELDS, SCHEMA = {"type": "json_fields"}, {"type": "json_schema", "schema": PERSON}


@pytest.mark.parametrize(
    ("grader", "expected", "answer", "passed"),
    [
        (EXACT, "Café  crème", " CAFE\u0301 crème\n", True),
        (EXACT, "007", "7", False),
        (EXACT, "billing", "billing.", False),
        (EXACT, None, "anything", None),
        (EXACT | {"case_sensitive": True}, "No", "no", False),
        (EXACT | {"ignore": []}, "a b", "a  b", False),
        (EXACT | {"ignore": ["punctuation", "articles"]}, "The Beatles", '"beatles."', True),
        (EXACT | {"ignore": ["punctuation"]}, "-1.5", "15", False),
        (EXACT | {"ignore": ["punctuation"]}, "-5", "5", False),
        (EXACT | {"ignore": ["punctuation", "articles"]}, "A", "", False),
        (EXACT | {"ignore": ["punctuation"]}, "?", "", False),
        (EXACT | {"value": ["yes", "y"]}, None, "Y", True),
        (CONTAINS, "Paris", "It is paris.", True),
        (CONTAINS | {"whole_words": True}, "no", "I don't know", False),
        (CONTAINS | {"value": ["a1", "b2"]}, None, "a1", False),
        (CONTAINS | {"value": ["a1", "b2"], "match": "any"}, None, "a1", True),
        (CONTAINS | {"value": ["sorry", "alas"], "negate": True}, None, "Sorry!", False),
        (CONTAINS | {"value": ["a1", "b2"], "negate": True, "match": "all"}, None, "a1", True),
        (CONTAINS | {"negate": True}, None, "an error is never negated", None),
        ({"type": "regex", "pattern": r"^[A-Z]\d$"}, None, "a1", False),
        ({"type": "regex", "pattern": r"^[A-Z]\d$", "case_sensitive": False}, None, "a1", True),
        (NUMBER, "1,234.5", "3 boxes cost $1234.50.", True),
        (NUMBER, "4", "four", False),
        (NUMBER, "many", "4", None),
        (NUMBER | {"tolerance": 0.1}, "0.3", "0.4", True),
        (NUMBER | {"tolerance": 0.1}, "0.3", "0.41", False),
        (NUMBER | {"relative_tolerance": 0.01, "value": -200}, None, "-198", True),
        (NUMBER, "12345678901234567890", "12345678901234567891", False),
        (NUMBER | {"decimal_mark": ","}, "1234,5", "1.234,50 €", True),
        (SCHEMA, None, '```json\n{"age": 3}\n```', True),
        (SCHEMA, None, '{"age": "3"}', False),
        (SCHEMA, None, 'Sure: {"age": 3}', False),
        (SCHEMA | {"embedded": True}, None, 'Sure {name}: {"age": 3}.', True),
        ({"type": "json_schema"}, None, "NaN", False),
        pytest.param({"type": "json_schema"}, None, "[" * 100_000, False, id="deep"),
        ({"type": "json_schema", "schema": {"$ref": "other.json"}}, None, "1", None),
        (FIELDS, '{"a": 1, "b": "X"}', '{"b": "x", "a": 1.0, "c": 0}', True),
        (FIELDS, '{"a": 1}', '{"a": true}', False),
        (FIELDS, '{"a": null}', "{}", False),
        (FIELDS | {"fields": ["a.0.b"]}, '{"a": [{"b": 1}], "z": 1}', '{"a": [{"b": 1}]}', True),
        (FIELDS | {"fields": {"n": 7, "id": "007"}}, None, '{"n": 7, "id": "007"}', True),
        (FIELDS, "not JSON", "{}", None),
    ],
)
def test_a_programmatic_grader_gives_the_right_verdict(
    write_eval, grader, expected, answer, passed
):
    (verdict,) = grade(write_eval(graders=[grader]), answer, {"expected": expected})

    assert verdict.passed is passed
    assert bool(verdict.reason) == (passed is not True)


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("pages 10-12", 12),
        ("it fell to \u22123.", -3),
        ("a loss of -$1,200", -1200),
        ("The answer is 18, after 2 steps.", 18),
        ("**Answer:** 5 (see step 3)", 5),
        (r"\boxed{1{,}000} in 2 days", 1000),
        ("1,2,3", 3),
        ("about .5", 0.5),
        ("3/4 of it", 0.75),
        ("2e3 m", 2000),
        ("12 g of H2O", 12),
        ("9" * 5000, None),
    ],
    ids=lambda value: str(value)[:30],
)
def test_the_number_is_read_as_a_person_would(text, number):
    assert read_number(text, NumberSpec(type="number")) == number


def test_every_gsm8k_solution_is_read_right_and_fails_when_off_by_one(public_data):
    lines = (public_data / "datasets/gsm8k/test.jsonl").read_text("utf-8").splitlines()
    spec = NumberSpec(type="number")

    def passes(answer, expected):
        case = Case(id="c", input="", expected=str(expected))
        return check_number(spec, case, Output(answer=answer))[0]

    assert len(lines) == 1319
    for solution in (json.loads(line)["answer"] for line in lines):
        steps, _, final = solution.rpartition("#### ")
        right = int(final.replace(",", ""))
        assert passes(solution, right) and passes(str(right), solution)
        for wrong in (right - 1, right + 1):
            assert not passes(f"{steps}#### {wrong:,}", solution)
            assert not passes(solution, wrong)


def test_a_runaway_regex_is_a_grader_error(write_eval):
    path = write_eval(graders=[{"type": "regex", "pattern": "^(a|aa)+$", "timeout_s": 0.02}])

    (verdict,) = grade(path, "a" * 80 + "!")

    assert verdict.passed is None and "took over 0.02 s" in verdict.reason


@pytest.mark.parametrize(
    ("keys", "passed"),
    [
        ({"called": ["refund", "find"]}, True),
        ({"called": ["refund", "find"], "ordered": True}, False),
        ({"called": [{"name": "refund", "arguments": {"amount": 5}}]}, True),
        ({"called": [{"name": "refund", "arguments": {"amount": 50}}]}, False),
        ({"not_called": "delete"}, True),
        ({"not_called": "*"}, False),
    ],
)
def test_tool_calls_made_or_not_made(write_eval, keys, passed):
    calls = (ToolCall(name="find"), ToolCall(name="refund", arguments={"amount": 5, "to": "x"}))
    transcript = (Message(role="assistant", tool_calls=calls),)

    (verdict,) = grade(
        write_eval(graders=[{"type": "tool_calls", **keys}]), "", transcript=transcript
    )

    assert verdict.passed is passed


def test_each_grader_is_a_metric_and_only_required_ones_decide(write_eval):
    polite = CONTAINS | {"value": "please", "guardrail": True}
    graders = [CONTAINS, polite, NUMBER | {"tags": "sums"}, EXACT | {"required": False}]
    path = write_eval(graders=graders)
    case = {"expected": "yes", "graders": [CONTAINS | {"value": "odd"}]}

    verdicts = grade(path, "yes, odd", case)

    assert {verdict.grader: verdict.passed for verdict in verdicts} == {
        "contains": True,
        "contains_2": False,
        "exact": False,
        "case:contains": True,
    }
    assert combined(verdicts) is True
    assert combined(grade(path, "yes", case)) is False
    assert guardrails(Project.load(path)) == ["contains_2"]


def test_a_case_cannot_name_code_or_a_host(write_eval):
    for grader in ({"type": "command", "command": ["true"]}, rubric(base_url="http://127.0.0.1")):
        with pytest.raises(InputError, match="Case c"):
            grade(write_eval(), "", {"graders": [grader]})


def test_grading_with_no_grader_says_how_to_add_one(write_eval):
    with pytest.raises(InputError, match=r"no required grader.*evalclimb draft"):
        grade(write_eval(graders=[]), "yes")


@pytest.mark.parametrize(
    ("graders", "message"),
    [
        ([{"type": "regex", "pattern": "("}], r"graders\[0\].pattern.*not a regular expression"),
        ([EXACT | {"name": "a"}, NUMBER | {"name": "a"}], "two graders are named 'a'"),
        ([{"type": "exakt"}], r"graders\[0\].*exakt.*exact"),
        ([{"type": "json_schema", "schema": {"type": "text"}}], "not a JSON Schema"),
        ([{"type": "json_schema", "schema": "gone.json"}], "cannot read 'gone.json'"),
        ([{"type": "rubric", "criteria": ["It is kind."]}], r"graders\[0\].model.*required"),
    ],
)
def test_a_mistaken_grader_is_explained(write_eval, graders, message):
    with pytest.raises(InputError, match=message):
        grade(write_eval(graders=graders), "")


def test_the_fingerprint_follows_settings_and_files_but_not_addresses(write_eval):
    def panel(schema="{}", **keys):
        graders = [{"type": "json_schema", "schema": "s.json"}, rubric(**keys)]
        return panel_fingerprint(
            Project.load(write_eval(files={"s.json": schema}, graders=graders))
        )

    assert panel() == panel(base_url="http://127.0.0.1:1")
    assert len({panel(), panel(schema='{"type": "object"}'), panel(effort="low")}) == 3
