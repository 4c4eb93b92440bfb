"""Reports of runs that are written straight into a store: large, odd or empty ones."""

import json
import re

import pytest
from markupsafe import Markup

from evalclimb.api.runtime import open_context
from evalclimb.engine.dataset.case_sets import CASES
from evalclimb.engine.graders.specs import GRADERS
from evalclimb.engine.trials.run import LoadedRun, save_run_cases
from evalclimb.engine.trials.trial import GRADES, TRIALS, Grade, Trial
from evalclimb.ground.base.case import Case
from evalclimb.ground.base.conversation import Message, ToolCall
from evalclimb.ground.base.frozen import now
from evalclimb.ground.base.variant import Variant
from evalclimb.ground.store.runs import RUNS, Run, save_variant
from evalclimb.presentation.report import turned
from evalclimb.presentation.report.breakdown import breakdown
from evalclimb.presentation.report.changes import changes
from evalclimb.presentation.report.records import Records
from evalclimb.presentation.report.terms import Glossary
from evalclimb.presentation.report.write import render
from tests.report.browsing import opened


@pytest.fixture
def stored(write_eval):
    """Takes each case with its answers, one for each repeat. None is a timeout."""

    def store_run(answered, **trial_fields):
        context, cases = open_context(write_eval()), [case for case, _ in answered]
        store, trials, grades = context.store, [], []
        variant = save_variant(store, "r", Variant())
        for case, answers in answered:
            for repeat, answer in enumerate(answers):
                key = {"run": "r", "variant": variant, "case_id": case.id, "repeat": repeat}
                how = {"outcome": "timed_out" if answer is None else "answered"} | trial_fields
                trials.append(Trial(**key, step="", started_at=now(), answer=answer or "", **how))
                if answer is not None:
                    grades.append(
                        Grade(**key, grader="g", panel="p", passed=answer == case.expected)
                    )
        ids = {"id": "r", "case_set": "set", "baseline": variant, "harness": {GRADERS: "p"}}
        store.append(CASES, cases, "set")
        save_run_cases(store, "r", cases)
        store.append(TRIALS, trials, "r")
        store.append(GRADES, grades, "r")
        store.append(
            RUNS,
            [Run(command="run", name="odd", eval_file="eval.yaml", started_at=now(), **ids)],
            "r",
        )
        return LoadedRun(context, "r")

    return store_run


def case(number, expected="yes", text="", **fields):
    return Case(id=f"{number:016x}", input=f"{number} {text}", expected=expected, **fields)


def embedded(page):
    return json.loads(
        re.search(r'"transcripts" type="application/json">(.*?)</script>', page, re.DOTALL)[1]
    )["cases"]


def results(run):
    records = Records(run)
    return breakdown("All", [records.side("Score", records.run.baseline)], records.cases)


@pytest.mark.slow
def test_ten_thousand_long_trials_fit_in_ten_megabytes_with_every_case(stored):
    text = "Größe <b> 注文 " * 150
    answered = [(case(n, f"{n} {text}", text, tags=(f"t{n}",)), [text]) for n in range(10_000)]

    page = render(stored(answered))

    assert len(page.encode()) < 10_000_000
    first, *_, last = entries = embedded(page)
    assert len(entries) == 10_000 and "are cut to keep the file small" in page
    assert len(first["expected"]) > len(last["expected"])


def test_when_not_all_cases_fit_the_passing_ones_go_and_the_page_says_so(stored, monkeypatch):
    monkeypatch.setattr("evalclimb.presentation.report.transcripts.MOST_BYTES", 1000)

    page = render(stored([(case(n), ["no" if n > 17 else "yes"]) for n in range(20)]))

    kept = [entry["status"] for entry in embedded(page)]
    assert kept[:3] == ["failing", "failing", "passing"]
    assert f"{20 - len(kept)} cases did not fit" in page


def test_pass_k_is_the_chance_of_k_passes_in_k_scored_trials(stored):
    answers = [["yes"] * 3, ["yes", "yes", "no"], ["yes", "no", None]]

    found = results(stored([(case(n), said) for n, said in enumerate(answers)]))

    chances = [found.pass_k[k][0] for k in (1, 2, 3)]
    assert chances == pytest.approx([(1 + 2 / 3 + 1 / 2) / 3, (1 + 1 / 3 + 0) / 3, 1 / 2])


def test_labels_are_inferred_and_an_answer_that_is_none_of_them_is_counted_apart(stored):
    said = ["Yes.", "no", "perhaps", "yes", None, "no"]
    answered = [(case(n, ("yes", "no")[n % 2]), [answer]) for n, answer in enumerate(said)]

    [matrix] = results(stored(answered)).confusions

    assert matrix.counts == {("yes", "yes"): 1, ("yes", None): 1, ("no", "no"): 2, ("no", "yes"): 1}


def test_end_states_are_no_labels_so_an_agent_gets_no_confusion_matrix(stored):
    states = ["A104 cancelled", "nothing changed"]
    answered = [(case(n, states[n % 2]), ["Done. Anything else?"]) for n in range(12)]

    assert results(stored(answered)).confusions == []


def test_many_labels_give_a_list_of_mix_ups_and_no_matrix(stored):
    page = render(stored([(case(n, f"label {n % 30}"), ["label 0"]) for n in range(90)]))

    assert "Commonest mix-ups" in page and 'class="matrix"' not in page


def test_synthetic_cases_are_shown_by_kind_and_kept_out_of_the_total(stored):
    found = results(stored([(case(1, "a"), ["a"]), (case(2, "b", kind="synthetic"), ["c"])]))

    assert found.overall.rates[0].score == 1 and not found.confusions
    by_kind = {row.name: row.rates[0].score for row in found.sections["kind"]}
    assert by_kind == {"handwritten": 1, "synthetic": 0}


def test_a_transcript_has_its_tool_calls_and_passages_and_equal_repeats_once(stored):
    call = ToolCall(name="find", arguments={"id": 7}, result="gone", is_error=True)
    transcript = (Message(role="assistant", tool_calls=(call,)),)

    run = stored([(case(1), ["yes", "yes"])], transcript=transcript, context=("FAQ",))
    page, side = render(run), Records(run).side("Score", run.baseline)

    turns = [["passage", "FAQ"], ["tool call", 'find {"id":7}'], ["tool error", "gone"]]
    assert embedded(page)[0]["sides"] == [[["pass", 2, [*turns, ["assistant", "yes"]], [], []]]]
    assert turned.turns(side, side, [case(1).id]).quoted[0].after == "[called find] yes"


@pytest.mark.parametrize(
    ("ended", "why"),
    [
        ({"ended_by": "turn_limit"}, "reached its limit of turns (`app.user.max_turns`)"),
        ({"stop_reason": "max_turns"}, "reached its limit of turns (`app.max_turns`)"),
        ({"ended_by": "user"}, "The simulated user ended"),
    ],
)
def test_a_conversation_says_why_it_ended(stored, ended, why):
    [entry] = embedded(render(stored([(case(1), ["yes"])], **ended)))

    [[who, text]] = entry["sides"][0][0][3]
    assert who == "ended" and why in text


@pytest.mark.slow
def test_the_page_shows_that_a_conversation_hit_its_turn_limit(stored, tmp_path, page):
    report = tmp_path / "report.html"
    report.write_text(render(stored([(case(1), ["yes"])], ended_by="turn_limit")), "utf-8")

    with opened(page, report):
        assert "reached its limit of turns" in page.inner_text("#found .outcome")


def test_long_answers_that_start_alike_are_cut_to_where_they_differ(stored, monkeypatch):
    monkeypatch.setattr("evalclimb.presentation.report.transcripts.MOST_BYTES", 1000)
    opening = "Thank you for writing. " * 200

    [entry] = embedded(render(stored([(case(1), [f"{opening}Yes.", f"{opening}No."])])))

    answers = [turns[-1][1] for _, _, turns, _, _ in entry["sides"][0]]
    assert [(answer[0], answer.split()[-1]) for answer in answers] == [("…", "Yes."), ("…", "No.")]


@pytest.mark.parametrize("answers", [[], [None]])
def test_a_run_with_nothing_scored_shows_no_score(stored, answers):
    page = render(stored([(case(1), answers)]))

    assert "Unfinished run" in page and "0.0%" not in page


def test_a_diff_marks_the_changed_words_and_keeps_lines_that_look_like_headers():
    before = Variant(files={"p.md": "-- a/rule\nSend late parcels to billing."})
    after = Variant(files={"p.md": "++ b/x y z\nSend late parcels to delivery."})

    lines = changes(before, after).files["p.md"]

    assert [line.sign + "".join(text for text, _ in line.parts) for line in lines] == [
        "--- a/rule",
        "-Send late parcels to billing.",
        "+++ b/x y z",
        "+Send late parcels to delivery.",
    ]
    assert [text for text, changed in lines[-1].parts if changed] == ["delivery"]


def test_users_own_words_bring_no_definitions():
    case_text = "<a><bdi>A pair of boots</bdi></a>"
    diff_line = '<div class="added" data-sign="+"><span>Ask for the <mark>gate</mark></span></div>'

    explained = Glossary().new_in(Markup(f"<p>One trial</p>{case_text}{diff_line}"))

    assert [term for term, _ in explained] == ["Trial"]
