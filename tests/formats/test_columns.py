"""A plain table is read with no settings, and one with two readings names those it needs."""

import json
import re
import shlex
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from evalclimb.ground.base.errors import InputError

TRAPS = Path(__file__).with_name("traps")
PASSAGE = "The ferry leaves at nine, and takes two hours."
QA = {"question": "When?", "answer": "At ten"}
LETTERED = "When?\n\nA) nine\nB) ten"


@pytest.mark.parametrize(
    "trap", json.loads((TRAPS / "traps.json").read_text()), ids=lambda trap: trap["file"]
)
def test_a_trap_is_read_right_or_refused_with_its_cause(cli, trap):
    shown = cli("preview", TRAPS / trap["file"], *shlex.split(trap.get("flags", "")), "--json").json
    if error := shown.get("error"):
        cause = trap.get("error_names") or re.escape(trap["or_names"])
        assert re.search(cause, error.replace(str(TRAPS / trap["file"]), ""))
        return
    case = shown["cases"][0]
    assert len(shown["cases"]) == trap["n"]
    assert re.search(trap.get("input", ""), case["input"])
    assert trap.get("not_input", "\0") not in case["input"]
    assert trap.get("nowhere", "\0") not in json.dumps(case)
    assert case["expected"] == trap.get("expected", case["expected"])
    assert "logged" not in trap or case["logged"]["answer"] == trap["logged"]
    assert all(trap[key] in json.dumps(case[key]) for key in ("history", "scenario") if key in trap)


@pytest.mark.parametrize(
    "more",
    [
        {"id": 7, "timestamp": "2026-03-02 10:00", "topic": "Ferries to and from the islands"},
        {"question_id": "q1", "category": "Travel", "subject": "sums", "answer_type": "time"},
        {"Unnamed: 0": 0, "url": "https://example.org/ferries/timetable", "region": "North"},
        {"explanation": PASSAGE, "notes": PASSAGE, "source": "The timetable", "context": ""},
    ],
)
def test_details_beside_a_question_and_its_answer_are_only_listed(read, more):
    found = read([QA | more])
    assert (found.cases[0].input, found.cases[0].expected) == ("When?", "At ten")
    assert found.notes[-1].endswith(f"not used: {', '.join(map(repr, more))}.")


@pytest.mark.parametrize(
    ("row", "wanted"),
    [
        ({"text": "Hi", "category": "greeting"}, ("Hi", "greeting", None)),
        ({"title": "Late", "body": "Very", "status": "open"}, ("Late\n\nVery", None, None)),
        (QA | {"Ground Truth": "At nine"}, ("When?", "At nine", "At ten")),
        ({"query": "Why?", "expectedAnswer": "So", "expectedTools": ["f"]}, ("Why?", "So", None)),
        (QA | {"prediction": "Soon"}, ("When?", "At ten", "Soon")),
        ({"prompt": "Why?", "response": "So", "rating": 5}, ("Why?", None, "So")),
        ({"input": "Hi", "expected": "a", "why": PASSAGE, "label": "b"}, ("Hi", "a", None)),
    ],
)
def test_names_that_leave_no_doubt_are_followed(read, row, wanted):
    (case,) = read([row]).cases
    assert (case.input, case.expected, case.logged and case.logged.answer) == wanted


@pytest.mark.parametrize(
    ("row", "doubted", "asked", "expected"),
    [
        (QA | {"context": PASSAGE}, "context", f"{PASSAGE}\n\nWhen?", "At ten"),
        (QA | {"docs": [PASSAGE, "So"]}, "docs", f"{PASSAGE}\n\nSo\n\nWhen?", "At ten"),
        (QA | {"check": "assert arrival() == 'At ten'"}, "check", "When?", "At ten"),
        (QA | {"timestamp": "2026-03-02T10:54:59.245"}, "answer", "When?", None),
        ({"question": "When?", "intent": "chat"}, "intent", "When?", "chat"),
        (QA | {"model": "m", "score": 0}, "answer", "When?", None),
        (QA | {"conversation_id": 7}, "answer", "When?", None),
        (QA | {"subject": "About the ferry"}, "subject", "When?", "At ten"),
        (QA | {"label": "wrong"}, "label", "When?", "At ten"),
        ({"question": "When?", "category": "Travel"}, "category", "When?", "Travel"),
        ({"description": "Get in", "category": "web", "flag": "x"}, "category", "Get in", "web"),
        ({"text": "Hi", "sentiment": "warm"}, "sentiment", "Hi", "warm"),
        ({"text": PASSAGE, "summary": "A ferry"}, "summary", PASSAGE, "A ferry"),
        ({"instruction": "Add", "input": "1, 2", "output": "3"}, "output", "Add\n\n1, 2", "3"),
        ({"question": "When?", "answers": {"text": ["ten"], "at": [3]}}, "answers", "When?", "ten"),
    ],
)
def test_the_lines_that_a_refusal_shows_settle_it(read, row, doubted, asked, expected):
    with pytest.raises(InputError, match=f"'{doubted}'.* could be") as refusal:
        read([row])
    lines = re.findall(r"^    (\w+: .*)", str(refusal.value), re.MULTILINE)
    (case,) = read([row], **YAML(typ="safe").load("\n".join(lines))).cases
    assert (case.input, case.expected) == (asked, expected)


def test_the_answer_in_a_file_named_as_a_log_may_be_the_apps_own(read):
    with pytest.raises(InputError, match="logged: answer"):
        read([QA], "chat_log.jsonl")
    assert read([QA], "chat_log.jsonl", logged="answer").cases[0].expected is None


def test_an_answer_column_counts_though_its_first_rows_are_empty(read):
    assert read("text,label\n" + "Hi,\n" * 300 + "Bye,a\n").cases[-1].expected == "a"


@pytest.mark.parametrize(
    "options",
    [
        {"A": "nine", "B": "ten", "C": ""},
        {"option_1": "nine", "option_2": "ten"},
        {"choices": ["nine", "ten"]},
        {"choices": "['nine', 'ten']"},
        {"options": ["(A) nine", "(B) ten"]},
        {"options": "A. nine B. ten"},
        {"options": {"A": "nine", "B": "ten"}},
        {"choices": {"text": ["nine", "ten"], "label": ["A", "B"]}},
        {"choices": [{"label": "A", "text": "nine"}, {"label": "B", "text": "ten"}]},
    ],
)
def test_options_in_any_shape_follow_the_question_with_letters(read, options):
    rows = [{"question": "When?", "answerKey": "B", **options}]
    assert (read(rows).cases[0].input, read(rows).cases[0].expected) == (LETTERED, "B")
    assert read(rows, input="question", options=list(options)).cases[0].input == LETTERED


def test_an_options_number_becomes_its_letter_once_it_is_clear_where_they_start(read):
    def answers(*numbers, **source):
        rows = [{"question": "When?", "choices": ["nine", "ten"], "answer": n} for n in numbers]
        return [case.expected for case in read(rows, **source).cases]

    assert (answers(0, 1), answers(2, 1), answers(1, first_option=1)) == (
        ["A", "B"],
        ["B", "A"],
        ["A"],
    )
    with pytest.raises(InputError, match="`first_option: 0`"):
        answers(1)


@pytest.mark.parametrize(
    ("more", "answers"),
    [
        ({"answer": ["C", "A"]}, ("A, C", ())),
        ({"answer": [0, 2]}, ("A, C", ())),
        ({"answer": ["nine", "noon"]}, ("A, C", ())),
        ({"answer": ["A", "nine"]}, ("A", ("nine",))),
        ({"answer": "A", "also_accepted": ["C"]}, ("A", ("C",))),
    ],
)
@pytest.mark.parametrize("asked", ["question", "input"])
def test_several_right_options_are_one_answer(read, asked, more, answers):
    (case,) = read([{asked: "When?", "choices": ["nine", "ten", "noon"], **more}]).cases
    assert (case.expected, case.also_accepted) == answers


@pytest.mark.parametrize(
    "history",
    [
        [["Hi", "Hello"]],
        [{"question": "Hi", "answer": "Hello"}],
        '[{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]',
    ],
)
def test_a_history_is_read_under_any_name(read, history):
    guessed = read([QA | {"chat_history": history}])
    named = read([QA | {"before": history}], history="before")
    for (case,) in (guessed.cases, named.cases):
        assert ([it.text for it in case.history], case.input) == (["Hi", "Hello"], "When?")


def test_a_list_of_texts_is_a_users_turns_only_if_it_says_so(read):
    rows = [{"asks": ["Write it", "Cut it"]}]
    with pytest.raises(InputError, match="`follow_ups: asks`"):
        read(rows, input="asks")
    (case,) = read(rows, input="asks", follow_ups="asks").cases
    assert (case.input, case.follow_ups) == ("Write it", ("Cut it",))
    assert [case.input for case in read(rows, records="asks").cases] == rows[0]["asks"]


@pytest.mark.parametrize("asked", ["utterance", "question", "input"])
def test_a_turn_that_has_its_own_answer_comes_after_the_turns_before_it(read, asked):
    def chat(*texts):
        return {"id": 1, "turns": [{asked: text, "expected": text.upper()} for text in texts]}

    chats = [chat("Oak?", "Pine?", "Ash?"), chat("Desks?", "Ash?")]
    named = {"input": f"turns.{asked}", "expected": "turns.expected"}
    for found in (read(chats), read({"sessions": chats}), read(chats, **named)):
        assert [(it.input, it.follow_ups, it.expected) for it in found.cases] == [
            ("Oak?", (), "OAK?"),
            ("Oak?", ("Pine?",), "PINE?"),
            ("Oak?", ("Pine?", "Ash?"), "ASH?"),
            ("Desks?", (), "DESKS?"),
            ("Desks?", ("Ash?",), "ASH?"),
        ]
        assert found.repeated == 0


def test_earlier_turns_with_their_replies_are_a_history(read):
    rows = [{"turns": [{"ask": "Oak?", "said": "Yes"}, {"ask": "Pine?", "said": "No"}]}]
    with pytest.raises(InputError, match=r"'turns\.ask', 'turns\.said'"):
        read(rows)
    opening, case = read(rows, input="turns.ask", logged="turns.said").cases
    assert ([it.text for it in case.history], case.input) == (["Oak?", "Yes"], "Pine?")
    assert case.logged.answer == "No"
    assert opening.group == case.group != ""


@pytest.mark.parametrize(
    "document",
    [
        {"description": "A suite for the ferry", "checks": [QA, QA]},
        {"suite": {"parts": [{"checks": [QA]}, {"checks": [QA]}]}},
        {"q1": QA, "q2": QA},
    ],
)
def test_records_are_found_inside_a_document(read, document):
    assert [(it.input, it.expected) for it in read(document).cases] == [("When?", "At ten")] * 2


def test_records_keep_the_fields_around_them(read):
    rows = [{"text": PASSAGE, "asks": [{"text": "When?", "answer": "ten"}] * 2}]
    by_path = read(rows, input=["text", "asks.text"], expected="asks.answer")
    by_key = read(rows, records="asks", input=["parent.text", "text"], expected="answer")
    for found in (by_path, by_key):
        assert [(it.input, it.expected) for it in found.cases] == [
            (f"{PASSAGE}\n\nWhen?", "ten")
        ] * 2
    with pytest.raises(InputError, match=r"(?s)'context' could be.*records: asks"):
        read([{"context": PASSAGE, "asks": [QA]}])


def test_several_lists_of_records_need_a_choice(read):
    with pytest.raises(InputError, match="`records: train` or `records: test`"):
        read({"train": [QA], "test": [QA]})
