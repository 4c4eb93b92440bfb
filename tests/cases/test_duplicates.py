import json
from collections import Counter
from itertools import product

import pytest

from evalclimb.engine.dataset.case_sets import FLAGS
from evalclimb.stages.cases.audit import cautions
from evalclimb.stages.cases.redaction.redactor import Redactor

CANCEL = "Ich möchte meine Bestellung von gestern bitte stornieren"
PARCEL = "My parcel was due on Monday and the tracking page still says that it is in the depot"


@pytest.mark.parametrize(
    "copy",
    [
        PARCEL,
        f"  {PARCEL.upper()}!! ",
        f"Hi, {PARCEL}. Thanks",
        PARCEL.replace("Monday", "Monday,").replace(" is ", "\u00a0is\n"),
    ],
)
def test_duplicates_collapse_and_the_higher_priority_kind_wins(build, copy):
    written = [{"input": PARCEL, "expected": "delivery", "tags": ["late"], "must_pass": True}]
    result = build(written, ([{"input": copy}], {"kind": "transcript"}))
    (case,) = build.cases.values()
    assert (result.duplicates, case.kind, case.input) == (1, "transcript", copy)
    assert (case.expected, case.tags, case.must_pass) == ("delivery", ("late",), True)


@pytest.mark.parametrize(
    "inputs",
    [
        (f"{PARCEL} 17", f"{PARCEL} 18"),
        (PARCEL, PARCEL.replace("was due", "was not due")),
        (f"{PARCEL} and from York to Leeds", f"{PARCEL} and to Leeds York from"),
        ("What is 2+2?", "What is 2-2?"),
        (
            "Tell me what you get from 5 when it is doubled",
            "Tell me what you get from -5 when it is doubled",
        ),
        ("Is C++ hard?", "Is C# hard?"),
        ("Round 1.5", "Round 15"),
        ("What is the capital city of Iran?", "What is the capital city of Iraq?"),
        ("?", "!"),
    ],
)
def test_a_number_a_symbol_or_a_negation_makes_another_case(build, inputs):
    assert build([{"input": text} for text in inputs]).cases == 2


@pytest.mark.parametrize(
    "inputs",
    [
        (CANCEL, CANCEL.replace("bitte", "bitte nicht")),
        ("我想取消昨天下的那个订单", "我不想取消昨天下的那个订单"),
        ("why does if (ready) start() run at once", "why does if (!ready) start() run at once"),
        ("what does x[1:] return", "what does x[:1] return"),
        ("how much is 2³", "how much is 23"),
        ("how much is 5!", "how much is 5"),
        ("multiply .5 by eight", "multiply 5 by eight"),
        ("what does println! do", "what does println do"),
        ("what does int? mean", "what does int mean"),
        ("what does ls -r do", "what does ls -R do"),
        ("convert 5 mW to watts", "convert 5 MW to watts"),
        ("what is CO", "what is Co"),
        ("write 0.333... as a fraction", "write 0.333 as a fraction"),
        ("No, cancel it", "No cancel it"),
        ("if a:\n  b()\n  c()", "if a:\n  b()\nc()"),
        (f"{PARCEL}, which is typical", f"{PARCEL}, which is atypical"),
        (f"{PARCEL} so say thanks", f"{PARCEL} so say"),
    ],
)
def test_inputs_that_may_differ_in_meaning_both_stay_in_one_split(build, inputs):
    result = build([{"input": text} for text in inputs])
    assert (result.cases, max(result.splits.values())) == (2, 2)


def test_a_replaced_word_makes_another_case_in_the_same_group(build):
    build([{"input": PARCEL}, {"input": PARCEL.replace("Monday", "Friday")}])
    one, other = build.cases.values()
    assert one.group == other.group


@pytest.mark.parametrize(
    "slots",
    [
        range(40),
        [f"ORD-{n:x}7" for n in range(40)],
        ["item" + a + b for a, b in product("abcde", "fghijklm")],
    ],
)
@pytest.mark.parametrize("template", ["ticket {} about billing", PARCEL + " with {} in the box"])
def test_a_templates_cases_stay_distinct_and_spread(build, template, slots):
    result = build([{"input": template.format(slot), "expected": "billing"} for slot in slots])
    assert result.splits == {"train": 20, "heldout": 10, "sealed": 10}
    assert len({case.group for case in build.cases.values()}) == 40
    assert "40 cases repeat one wording" in cautions(result)[0]


def test_conflicting_answers_are_flagged_for_review(build):
    rows = [{"input": "Where is it?", "expected": label} for label in ("b", "a", "B")]
    result = build([*rows, {"input": "Other", "expected": "a"}])
    case = build.cases["Where is it?"]
    assert (result.ambiguous, case.tags, case.expected.lower()) == ([case.id], ("ambiguous",), "b")
    assert [flag.case_id for flag in build.context.store.read(FLAGS)] == [case.id]


def test_near_duplicates_with_two_answers_both_stay_in_one_split(build):
    result = build([{"input": PARCEL, "expected": "a"}, {"input": f"{PARCEL}?", "expected": "b"}])
    assert (len(result.ambiguous), max(result.splits.values())) == (2, 2)


def test_near_duplicates_can_be_kept(build):
    assert build([{"input": "Polish"}, {"input": "polish"}], near_duplicates=False).cases == 2


def test_a_size_is_filled_by_priority_with_rare_tags_and_complaints(build):
    logs = [{"input": f"log {n}", "tags": ["common"]} for n in range(200)]
    logs += [{"input": "rare one", "tags": ["rare"]}]
    logs += [{"input": f"bad {n}", "tags": ["feedback:negative"]} for n in range(3)]
    tickets = [{"input": f"ticket {n}"} for n in range(50)]
    sources = (logs, {"kind": "transcript"}), (tickets, {"kind": "ticket"})
    result = build(*sources, size=20)
    assert (result.kinds["transcript"], result.over_size) == (20, 234)
    assert result.tags == {"common": 16, "feedback:negative": 3, "rare": 1}

    before = build.cases
    assert build(*sources, size=220).kinds["ticket"] == 16
    assert before.items() <= build.cases.items()
    assert Counter(case.split for case in build.cases.values())["sealed"] == 55


def test_a_size_keeps_the_cases_that_can_be_graded_and_splits_them_evenly(build):
    logs = [{"input": f"log {n}", "tags": [f"topic {n % 9}"]} for n in range(200)]
    tickets = [{"input": f"ticket {n}", "expected": f"answer {n}"} for n in range(44)]
    build.graders = [{"type": "exact"}]
    result = build((logs, {"kind": "transcript"}), (tickets, {"kind": "ticket"}), size=50)
    assert (result.kinds["ticket"], result.no_answer) == (44, 6)
    splits = Counter(case.split for case in build.cases.values() if case.expected)
    assert splits == {"train": 22, "heldout": 11, "sealed": 11}


def test_the_texts_that_were_misread_are_redacted_and_kept_apart(build, public_data):
    texts = json.loads((public_data / "inputs/text.json").read_text("utf-8"))
    for row in texts["redaction"]:
        redacted = Redactor().text(row["text"])
        assert [part for part in row["gone"] + row["kept"] if part in redacted] == row["kept"]
    inputs = [text for pair in texts["distinct"] for text in pair]
    assert build([{"input": text} for text in inputs]).cases == len(inputs) >= 10
