import json
from fractions import Fraction

import pytest

from evalclimb.api.runtime import open_context
from evalclimb.engine.graders.choice import read_choices
from evalclimb.engine.graders.grader import combined_score
from evalclimb.engine.graders.number import check_number, read_number
from evalclimb.engine.graders.specs import guardrails, panel_fingerprint
from evalclimb.ground.base.case import Case
from evalclimb.ground.base.conversation import Message, Output, ToolCall
from evalclimb.ground.base.errors import InputError
from evalclimb.ground.base.frozen import fingerprint
from evalclimb.ground.spec.evalfile import EvalFile
from evalclimb.ground.spec.graders import NumberSpec
from tests.graders.doubles import grade, rubric

PERSON = {"type": "object", "properties": {"age": {"type": "integer"}}, "required": ["age"]}
EXACT, CONTAINS, NUMBER = {"type": "exact"}, {"type": "contains"}, {"type": "number"}
FIELDS, SCHEMA = {"type": "json_fields"}, {"type": "json_schema", "schema": PERSON}
EMBEDDED, QUEUE, CHOICE = FIELDS | {"embedded": True}, '{"queue": "billing"}', {"type": "choice"}
JSON_F1, WORD_F1 = {"type": "json_f1"}, {"type": "word_f1"}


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
        (EXACT | {"ignore": ["punctuation"]}, "C#", "C", False),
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
        (FIELDS, QUEUE, '{"queue": "sales", "queue": "billing"}', False),
        (EMBEDDED, QUEUE, f"By rule [1], the result is {QUEUE}", True),
        (EMBEDDED, QUEUE, f'By [1, 2] and {{"rule": 3}}: {QUEUE}', True),
        (EMBEDDED, QUEUE, f'<think>Maybe {QUEUE}? No.</think>{{"queue": "sales"}}', False),
        (EMBEDDED, QUEUE, f'Maybe {{"queue": "sales"}}? No.</think>{QUEUE}', True),
        (EMBEDDED, QUEUE, f'First {QUEUE}, but really {{"queue": "sales"}}', False),
        (EMBEDDED, QUEUE, f'{{"rejected": {QUEUE}, "queue": "sal', False),
        ({"type": "json_schema", "embedded": True}, None, "By rule [1], I cannot.", False),
        ({"type": "json_schema", "embedded": True}, None, 'See d["a"]. Sources: [1, 2]', False),
        (EMBEDDED, QUEUE, f"[THINK]{QUEUE}?[/THINK]I cannot tell.", False),
        (EMBEDDED, QUEUE, f"<|channel|>analysis{QUEUE}<|channel|>final<|message|>No.", False),
        (EMBEDDED, QUEUE, f"{QUEUE} No, it is {{queue: sales}}", False),
        (EMBEDDED, QUEUE, f"{{rejected: {QUEUE}}}", False),
        ({"type": "json_schema", "embedded": True}, None, "The ids: [1]", True),
        (EXACT | {"ignore": ["punctuation"]}, "5", "\u20135", False),
        (CONTAINS, "Paris", "<think>Paris?</think>Rome", False),
        (CONTAINS | {"whole_words": True}, "5", "It is 5.5, or -5", False),
        (CONTAINS | {"whole_words": True}, "5", "It is 5.", True),
        (NUMBER, r"\boxed{\frac{1}{3}}", r"\boxed{\frac{1}{2}}", False),
        (NUMBER, "2", "The answer is 2 2/3", False),
        (NUMBER, r"\sqrt{2}", "2", None),
        (CHOICE, "(b)", "The answer is B", True),
        (CHOICE, "B", "C", False),
        (CHOICE, "B", "B or C", False),
        (CHOICE, "Paris", "B", None),
        (CHOICE, "A, C, D", "The answer is A, C and D.", True),
        (CHOICE, "A, C", "A) nine\nC) eleven", True),
        (CHOICE, "A, C", "A", False),
        (CHOICE, "A, C", "A or C", False),
        (CHOICE, "A, C", "Either A or C is correct.", False),
        (CHOICE, "A, C", "The answer is A, or maybe C.", False),
        (CHOICE, "A, C", "A, B, C", False),
        (CHOICE, "A or C", "A", None),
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
        ("it fell to \u22123.", -3),
        ("a loss of -$1,200", -1200),
        ("The answer is 18, after 2 steps.", 18),
        ("**Answer:** 5 (see step 3)", 5),
        (r"\boxed{1{,}000} in 2 days", 1000),
        ("about .5", 0.5),
        ("3/4 of it", 0.75),
        ("2e3 m", 2000),
        ("12 g of H2O", 12),
        (r"\boxed{\frac{1}{2}}", 0.5),
        (r"$\boxed{x = -\dfrac34}$", -0.75),
        (r"\boxed{2\frac{1}{4} \text{ cups}}", 2.25),
        (r"\boxed{\$1,\!000}", 1000),
        (r"\boxed{90^\circ}", 90),
        (r"\boxed{12 \text{ cm}^2}", 12),
        (r"\boxed{10\,000}", 10000),
        ("The answer is 2 1/2", 2.5),
        ("2½ cups", 2.5),
        ("-½", -0.5),
        ("1 / 4", 0.25),
        ("10 000 people", 10000),
        ("1,00,000", 100000),
        ("The answer is \u20135", -5),
        ("negative 5", -5),
        ("答案是-\uff15。", -5),
        ("the total\u20145", 5),
        ("- 5 eggs", 5),
        ("1.5 million", 1500000),
        ("3 \u00d7 10⁵ m", 300000),
        (r"3 \times 10^{-1}", Fraction(3, 10)),
        ("12 m²", 12),
        ("$5/hour", 5),
        ("It is 5!", 5),
        ("50%", 50),
        ("The answer is 3 + 4 = 7 eggs", 7),
        ("It rose from 3 to 5", 5),
        ("Step 2: 18", 18),
        ("<answer>18</answer>", 18),
        ("She earns 18 [1].", 18),
        ("#### Step 1\nNine eggs are left.\n#### Step 2\nShe earns 18", 18),
        ("#### 1. Eggs\nShe earns 18", 18),
        ("The answer is 18 after 2 steps. I hope this answer is useful.", 18),
        ("<think>The answer is 5</think>It is 6", 6),
        (r"\fbox{\cfrac{1}{2}} in 3 steps", 0.5),
        ("The answer is \u2212 5", -5),
        ("The answer is $18 over 3 days, 2 more than before", 18),
        ("Answer:\n1. Add them\n2. Get 18", 18),
        ("答案是负18。共3步", -18),
        *[
            (text, None)
            for text in (
                "9" * 5000, "10-12", "1,2,3", "1,5", "1.2.3", "3:45", "5/2/2024", "1/0", "2^3",
                "2²", "2**3", "√2", r"2\sqrt{3}", "2π", "3 + 4", "x + 5", "2x", "5k", "0x1F",
                "5 or 6", "between 5 and 6", "5 to 6", "x < 5", "5 ± 1", "(3, 4)", "not 5",
                "2 and a half", "2 hours 30 minutes", r"0.\overline{3}", r"\frac{\pi}{2}",
                r"2 \boxed{\pi}", r"\boxed{1, 2}", r"\boxed{5!}", r"\boxed{2a}", "3万5000",
                r"\boxed{\frac{\sqrt{3}}{2}}", "<think>It is 5", r"\frac{x}{2}", "101₂",
                r"\binom{5}{2}", r"\log_2 8", r"\boxed{5} or \boxed{6}", "5 thousandths",
                "2 and three quarters", "6 divided by 2", "2 to the power of 3", "half of 10",
                "the square root of 2", "5 dollars and 20 cents", "2 Millionen", "$2 bn", "0.(3)",
                "5 (or 6)", "5, or maybe 6", "5 eggs or 6 eggs", "It isn't 5", "3a", "3 : 4", "5천",
                "3 over 4", "4, 5",
            )
        ],
    ],
    ids=lambda value: str(value)[:30],
)  # fmt: skip
def test_the_number_is_read_as_a_person_would(text, number):
    assert read_number(text, NumberSpec(type="number")) == number


@pytest.mark.parametrize(
    ("letters", "texts"),
    [
        ("B", ["B", "b", "(b)", "**B.**", "B) Paris", "(B) Paris", "Option B", "It's B."]),
        ("B", ["The answer is B", "Answer: (b)", "answer: b", r"$\boxed{\text{B}}$", "I pick B"]),
        ("B", ["The answer is B, not C.", "The answer is B because A is wrong.", "B is correct"]),
        ("B", ["A. no\nB. yes\nSo the correct option is B.", "<think>Answer: A</think>B"]),
        ("B", ["The answer is A. Wait, the answer is B.", "B. Vitamin C", "Hmm.\n\nB"]),
        ("B", ["Answer - B", "I think it's B", "答案是B。", "B) A+C", "\uff22"]),
        ("BC", ["The answer is B-C", "答案是B或C", "I think B, but C is possible"]),
        ("A", ["A", "a", "A. A cat", "The answer is A because it purrs", "<answer>A</answer>"]),
        ("BC", ["B or C", "B/C", "B, C", "(b) and (c)", "The answer is B, or maybe C", "B\nC"]),
        ("BC", ["The answer is either B or C", "B or C is correct", "Answer: B. It could be C."]),
        ("", ["", "A cat", "I don't know.", "The answer is a cat", "It has vitamin C", "Not B"]),
        ("B", ["The answer is B. Many think A is correct, but it ignores friction."]),
        ("B", ["The answer is B. Some would say the answer is A.", "B. Both A and C"]),
        ("B", ["The answer is (B). Vitamin D or E would not help.", "B) A or C"]),
        ("B", ["The answer is B. If there were no air, the answer would be A."]),
        ("B", ["Answer: B. Option A is correct only in a vacuum.", "Answer: B. A is also wrong."]),
        ("B", ["Answer: B. A common wrong answer is A.", "Answer: B. It is not A or C."]),
        ("B", ["I don't think the answer is A, so the answer is B", "No doubt the answer is B"]),
        ("B", ["7 is not even, so the answer is B.", "The answer to this question is B."]),
        (
            "B",
            ["The answer is A. Actually, it's B.", "The answer would be B", "B. Paris\nIt is big"],
        ),
        ("B", ["If x is 2, then the answer is B.", "Based on the passage the answer is B."]),
        ("B", ["Die Antwort ist B.", "La réponse est B.", "La respuesta correcta es la B."]),
        ("B", ["B) Paris\n\nWhy not the others:\nA) Too far", "It is safe to say the answer is B"]),
        ("B", ["Ответ: B", "A resposta é B.", "Answer: B. I don't think it could be C."]),
        ("BC", ["The answer is B. On reflection the answer is C.", "B) Paris or C) Rome"]),
        ("BC", ["Die Antwort ist B oder C.", "The answer is B (or C)", "Answer: B. Or C."]),
        (
            "",
            [
                "I don't think the answer is A.",
                "I doubt that the answer is A.",
                "I wouldn't pick A",
            ],
        ),
        ("", ["Many think A is correct.", "I do not think, however, that the answer is A."]),
        ("", ["The answer is A? No.", "It is false that A is correct.", "La respuesta no es A."]),
        ("", ["Die Antwort ist nicht A.", "Ich glaube nicht, dass die Antwort ist A."]),
        ("", ["The answer is not B", "B is wrong", "The answer is Boston", "e.g. this"]),
    ],
)
def test_a_choice_is_read_as_a_person_would(letters, texts):
    assert {text: read_choices(text) for text in texts} == {text: set(letters) for text in texts}


@pytest.mark.parametrize(
    ("grader", "expected", "answer", "score"),
    [
        (JSON_F1, '{"city": "Oslo", "days": 2}', '{"days": 2.0, "city": "oslo", "x": null}', 1),
        (JSON_F1, '{"city": "Oslo", "days": 2}', '{"city": "Oslo", "days": "2"}', 0.5),
        (JSON_F1, '{"a": {"b": 1}}', '{"a": {"b": 1, "c": 2}, "d": 3}', 0.5),
        (JSON_F1, '{"a": ["x", "y"]}', '{"a": ["y", "y"]}', 0.5),
        (JSON_F1, '[{"k": 1, "v": 2}, {"k": 3, "v": 4}]', '[{"k": 1, "v": 4}]', 0),
        (JSON_F1, '{"a": 1}', '{"a": true}', 0),
        (JSON_F1, "{}", "{}", 1),
        (JSON_F1, "{}", "0", 0),
        (JSON_F1, "Oslo", "{}", None),
        (JSON_F1 | {"fields": "a"}, '{"a": 1, "b": 2}', '{"a": 1, "b": 3}', 1),
        (JSON_F1 | {"embedded": True}, '{"a": 1}', 'Try {"a": 1}, {"a": 2} or {"a": 3}', 0.5),
        (WORD_F1, "The Eiffel Tower", "eiffel tower.", 1),
        (WORD_F1, "Eiffel Tower", "tower tower", 0.5),
        (WORD_F1, "東京", "京都", 0.5),
        (WORD_F1, "Paris", "", 0),
        (WORD_F1, "-5", "\u22125", 1),
        (WORD_F1, "-5", "5", 0),
        (WORD_F1, "3000", "3,000", 1),
        (WORD_F1, "1,234,567.5", "1\u202f234\u202f567.5", 1),
        (WORD_F1, "3000", "3,000.00.", 1),
        (WORD_F1, "4,000", "3,000", 0),
        (WORD_F1, "3", "3.000", 0),
        (WORD_F1, "15", "1,5", 0),
        (WORD_F1, "10-12", "10\u201312", 1),
        (WORD_F1, "1, 2, 3", "1,2,3", 1),
        (WORD_F1, "red, green, blue", "red,green,blue", 1),
        (WORD_F1, "red green", "red/green", 1),
        (WORD_F1, "well known", "well-known", 1),
        (WORD_F1, "US email", "U.S. e-mail", 1),
        (WORD_F1, "it's", "it\u2019s", 1),
        (WORD_F1, "C#", "C", 0),
        (WORD_F1, "C#", "(c#).", 1),
        (WORD_F1, "C++", "C", 0),
    ],
)
def test_f1_gives_partial_credit(write_eval, grader, expected, answer, score):
    (verdict,) = grade(write_eval(graders=[grader]), answer, {"expected": expected})

    assert verdict.score == score
    assert bool(verdict.passed) == (score == 1) != bool(verdict.reason)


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


def test_the_answers_that_were_misread_get_their_verdicts(write_eval, public_data):
    rows = json.loads((public_data / "inputs/text.json").read_text("utf-8"))["graders"]
    assert len(rows) >= 8
    for row in rows:
        calls = tuple(ToolCall(name=name) for name in row.get("tool_calls", ()))
        (verdict,) = grade(
            write_eval(graders=[row["grader"]]),
            row["answer"],
            {"expected": row["expected"]},
            transcript=(Message(role="assistant", tool_calls=calls),),
        )
        assert verdict.passed is row["passes"], row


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
        ({"called": ["refund", "refund"]}, False),
        ({"called": ["*", "find"]}, True),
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
    assert combined_score(verdicts) == 1
    assert combined_score(grade(path, "yes", case)) == 0
    assert guardrails(EvalFile.load(path).spec.graders) == ["contains_2"]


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
            EvalFile.load(write_eval(files={"s.json": schema}, graders=graders)),
            open_context(write_eval(files={"s.json": schema}, graders=graders)).snapshot,
        )

    assert panel() == panel(base_url="http://127.0.0.1:1")
    assert len({panel(), panel(schema='{"type": "object"}'), panel(effort="low")}) == 3


@pytest.mark.parametrize(
    ("grader", "has_changed"),
    [(CHOICE, True), (WORD_F1, True), (EXACT | {"ignore": ["punctuation"]}, True), (EXACT, False)],
)
def test_a_rule_that_has_changed_lacks_the_fingerprint_that_the_release_stored(
    write_eval, grader, has_changed
):
    context = open_context(write_eval(graders=[grader]))
    released = fingerprint([(grader, [])])
    assert (panel_fingerprint(context.eval_file, context.snapshot) != released) is has_changed
