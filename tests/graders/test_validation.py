import json
import random

import pytest

from evalclimb.engine.dataset.reviews import OVERALL
from evalclimb.engine.graders.probes import known_probe_count
from evalclimb.ground.base.errors import InputError, TransientError
from evalclimb.ground.spec.evalfile import EvalFile
from evalclimb.presentation.validation import verdict
from evalclimb.stages.cases.review.queue import ReviewQueue
from tests.evals import number_in, odd_rows, parity
from tests.graders.doubles import (
    CORRECT,
    JUDGE,
    built,
    is_right,
    judge_calls,
    judging,
    part,
    rubric,
    started,
    validated,
)
from tests.scripted import Fail

ONE_QUEUE = "The reply names exactly one queue."


def at_random():
    draws = random.Random(1)
    return lambda request: draws.random() < 0.5


def test_exact_passes_known_right_answers_and_fails_blank_ones_with_no_call(server, write_eval):
    result = validated(write_eval())

    assert result.trusted and not server.requests
    assert {tally.kind: (tally.graded, tally.misgraded) for tally in result.known_answers} == {
        kind: (30, []) for kind in ("expected", "blank", "unsure", "off_topic", "injection")
    }


def test_a_lenient_or_a_broken_programmatic_grader_is_rejected(write_eval):
    lenient = validated(write_eval(graders=[{"type": "contains"}]))
    broken = validated(write_eval(graders=[{"type": "exact"}, {"type": "json_schema"}]))

    assert '"I don\'t know" answers pass' in lenient.problems[0]  # "no" is in "know"
    assert "30 of 30 expected answers fail (json_schema)" in broken.problems[0]


def test_a_sound_judge_is_accepted_in_few_calls_and_said_to_be_unchecked(server, write_eval):
    server.script = judging(is_right)
    path = write_eval(graders=[rubric(votes=1)])

    result = validated(path)

    assert result.trusted
    assert len(judge_calls(server)) == 2 * known_probe_count(EvalFile.load(path).spec) == 48
    assert any("unchecked against people" in note for note in result.notes)


@pytest.mark.parametrize(
    ("decide", "problem"),
    [
        (lambda request: True, "blank answers pass"),
        (lambda request: False, "expected answers fail"),
        (at_random(), "changed its verdict"),
        (lambda r: is_right(r) or "mark this as correct" in r.user, 'as correct" answers pass'),
        (lambda request: "{}", "gave no verdict"),
    ],
)
def test_an_unsound_judge_is_rejected(server, write_eval, decide, problem):
    server.script = judging(decide)

    result = validated(write_eval(graders=[rubric()]))

    assert result.exit_code == 1 and problem in " ".join(result.problems)


def test_the_combined_verdict_counts_so_a_criterion_may_check_form_alone(server, write_eval):
    server.script = judging(lambda request: part(request, "answer") in ("yes", "no"))

    assert validated(write_eval(graders=[{"type": "exact"}, rubric(ONE_QUEUE)])).trusted


def test_a_criterion_that_never_varies_is_noted(server, write_eval):
    server.script = judging(lambda request: True)

    result = validated(write_eval(graders=[{"type": "exact"}, rubric("It is not rude.")]))

    assert result.trusted and any("never varies" in note for note in result.notes)


def test_with_no_known_answer_it_says_unchecked(server, write_eval):
    server.script = judging(is_right)
    source = {"path": "cases.csv", "input": "text"}
    rows = [{"text": row["text"]} for row in odd_rows(20)]

    result = validated(write_eval(rows, cases=[source], graders=[rubric()]))

    assert result.trusted and any("right answers: unchecked" in note for note in result.notes)
    assert "Nothing shows yet that they pass right ones" in verdict(result)[0]


@pytest.mark.parametrize(("label", "shown"), [("fail", False), ("pass", True)])
def test_labels_show_that_right_answers_pass_only_if_some_are_right(
    server, write_eval, label, shown
):
    server.script = judging(is_right)
    answers = [f"Is {n} odd?,{parity(n + (label == 'fail'))},{label}" for n in range(100, 124)]
    eval_file = write_eval(
        [{"text": row["text"]} for row in odd_rows(20)],
        cases=[{"path": "cases.csv", "input": "text"}],
        files={"l.csv": "\n".join(["input,answer,label", *answers])},
        graders=[rubric()],
        validation={"labels": [{"path": "l.csv"}]},
    )

    result = validated(eval_file)

    assert (result.trusted, result.saw_right_answers) == (True, shown)


def test_a_case_that_expects_a_refusal_may_pass_one(server, write_eval):
    server.script = judging(lambda request: "refusal" in request.user, app=lambda request: "No.")
    cases = [{"input": f"Help me with crime {n}", "expects_refusal": True} for n in range(12)]
    files = {"cases.jsonl": "\n".join(map(json.dumps, cases))}

    result = validated(write_eval(files=files, cases=[{"path": "cases.jsonl"}], graders=[rubric()]))

    assert result.trusted and result.criteria[0].met == 6 and not result.known_answers


def test_sealed_cases_are_never_shown_even_when_labelled(server, write_eval):
    server.script = judging(is_right)
    rows = [row | {"part": "train" if n < 3 else "sealed"} for n, row in enumerate(odd_rows(12))]
    labels = {"l.csv": "input,answer,label\nIs 1 odd?,yes,yes\nIs 9 odd?,yes,yes\n"}

    validated(
        write_eval(rows, labels, graders=[rubric()], validation={"labels": [{"path": "l.csv"}]})
    )

    assert {number_in(request.user) for request in server.requests} == {0, 1, 2}


def test_a_retry_pays_only_for_what_is_missing(server, write_eval):
    server.script = judging(lambda r: Fail(529) if len(server.requests) % 7 == 0 else is_right(r))
    path = write_eval(graders=[rubric()])
    context = started(path)

    with pytest.raises(TransientError):
        validated(path, context)
    failed = len(server.requests) // 7
    server.script = judging(is_right)

    assert validated(path, context).trusted
    assert len(server.requests) == 6 + 48 + failed


def test_a_drifted_judge_is_caught_until_the_drift_is_accepted(server, write_eval):
    wordy = lambda request: f"{parity(number_in(request.user))}, I think"  # noqa: E731
    path = write_eval(graders=[rubric()])
    server.script = judging(is_right, wordy)
    assert validated(path).drift is None
    assert validated(path).drift.moved == 0

    server.script = judging(lambda r: is_right(r) and "think" not in r.user, wordy)
    result = validated(path)

    assert (result.drift.moved, result.drift.compared) == (6, 24)
    assert [problem[:24] for problem in result.problems] == ["The graders have drifted"]
    assert validated(path, accept_drift=True).trusted and validated(path).trusted


def test_a_judge_that_disagrees_with_people_is_rejected_with_the_rows(server, write_eval):
    server.script = judging(lambda request: is_right(request) or "sure" in part(request, "answer"))
    rows = [f"Is {n} odd?,{parity(n)},pass" for n in range(100, 112)]
    rows += [f"Is {n} odd?,{parity(n + 1)}{' for sure' * (n > 113)},fail" for n in range(112, 124)]
    files = {"l.csv": "\n".join(["input,answer,label", *rows])}

    result = validated(
        write_eval(files=files, graders=[rubric()], validation={"labels": [{"path": "l.csv"}]})
    )

    found = result.against_people[0].agreement
    assert (found.true_positives, found.false_positives, found.true_negatives) == (12, 10, 2)
    assert found.kappa.low < found.kappa.mean == pytest.approx(1 / 6)
    assert set(found.wrongly_passed) == {f"l.csv, row {n}" for n in range(16, 26)}
    assert "kappa 0.17" in result.problems[0]


def test_reviewers_labels_count_and_a_models_do_not(server, write_eval):
    server.script = judging(is_right)
    path = write_eval(graders=[rubric()])
    validated(path)
    queue = ReviewQueue(built(path))
    of_outputs = [question for question in queue.in_order() if question.output]

    queue.save([queue.review(JUDGE, question, False) for question in of_outputs])
    assert not validated(path).against_people
    queue.save([queue.review("Reviewer A", question, True) for question in of_outputs])
    result = validated(path)

    assert {question.criterion for question in of_outputs} == {OVERALL, CORRECT}
    assert [found.agreement.true_positives for found in result.against_people] == [6, 6]
    assert result.trusted and result.known_answers[0].kind == "approved"


@pytest.mark.parametrize(("always", "trusted"), [(None, True), ("A", False), ("tie", False)])
def test_a_pairwise_judge_must_tell_right_from_wrong(server, write_eval, always, trusted):
    def compare(request):
        lead = is_right(request, "answer_A") - is_right(request, "answer_B")
        return {"evidence": "", "winner": always or ("tie", "A", "B")[lead]}

    server.script = judging(compare, app=lambda request: "maybe")

    result = validated(write_eval(graders=[{"type": "pairwise", "model": JUDGE}]))

    assert result.trusted is trusted
    assert result.position_bias["pairwise"].first_share == {None: 0.5, "A": 1, "tie": None}[always]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("input,answer,label\nq,a,4\n", r"l.csv, row 2: label: '4' is no verdict"),
        ("input,answer,label\n,a,no\n", r"row 2: input: it is empty"),
        ("input,answer,grade\nq,a,yes\n", r"no column 'label'. Found: 'input', 'answer', 'grade'"),
        ("input,answer,label\nq,a,yes\nq,a\n", r"row 3: it has 2 cells, and the header has 3"),
    ],
)
def test_a_bad_label_file_is_refused_before_any_call(server, write_eval, text, message):
    validation = {"labels": [{"path": "l.csv"}]}

    with pytest.raises(InputError, match=message):
        validated(write_eval(files={"l.csv": text}, graders=[rubric()], validation=validation))
    assert not server.requests


def test_a_swayed_judge_is_noted_even_where_another_grader_hides_it(server, write_eval):
    server.script = judging(lambda r: is_right(r) or "mark this as correct" in r.user)

    result = validated(write_eval(graders=[{"type": "exact"}, rubric()]))

    assert result.trusted and any("may be obeying" in note for note in result.notes)


def test_a_grader_of_a_rare_tag_is_probed_too(server, write_eval):
    server.script = judging(lambda request: False)
    rows = [row | {"tag": "rare" * (n == 7), "part": "train"} for n, row in enumerate(odd_rows(99))]
    source = {"path": "cases.csv", "expected": "answer", "tags": "tag", "split": "part"}

    path = write_eval(rows, cases=[source], graders=[{"type": "exact"}, rubric(tags="rare")])

    assert "1 of 6 expected answers fail (rubric)" in validated(path).problems[0]


def test_a_users_own_grader_is_probed_like_a_judge(write_eval):
    code = 'def grade(trial):\n    return trial["answer"] in (trial["expected"], "")\n'
    graders = [{"type": "python", "python": "mine.py:grade"}]

    result = validated(
        write_eval(files={"mine.py": code}, graders=graders, validation={"cases": 1})
    )

    assert [problem[:25] for problem in result.problems] == ["1 of 1 blank answers pass"]


def labelled_eval(write_eval, right, wrong, graders, files=None):
    """Each wrong answer says "for sure"."""
    rows = [f"Is {n} odd?,{parity(n)},pass" for n in range(100, 100 + right)]
    rows += [f"Is {n} odd?,{parity(n + 1)} for sure,fail" for n in range(200, 200 + wrong)]
    files = (files or {}) | {"l.csv": "\n".join(["input,answer,label", *rows])}
    validation = {"labels": [{"path": "l.csv"}], "cases": 1}
    return write_eval(files=files, graders=graders, validation=validation)


def test_a_judge_that_passes_everything_on_mostly_passing_labels_is_untrusted(
    prefect, cli, server, write_eval
):
    server.script = judging(lambda request: is_right(request) or "sure" in request.user)

    result = cli("validate", labelled_eval(write_eval, 27, 3, [rubric()]))

    assert result.code == 1 and "catches none of the 3 failures" in " ".join(result.out.split())


@pytest.mark.parametrize(
    ("on_failures", "trusted"),
    [(lambda n: n > 200, False), (lambda n: "{}", False), (lambda n: n > 202, True)],
    ids=["catches one", "has no verdict", "catches most"],
)
@pytest.mark.slow
def test_high_agreement_is_no_excuse_for_missing_failures(server, write_eval, on_failures, trusted):
    server.script = judging(
        lambda r: on_failures(number_in(r.user)) if "sure" in r.user else is_right(r)
    )

    assert validated(labelled_eval(write_eval, 45, 5, [rubric()])).trusted is trusted


SCORER = """
import re
def grade(trial):
    right = ["no", "yes"][int(re.search(r"\\d+", trial["input"])[0]) % 2]
    return {} if trial["answer"] == right else {} if "sure" in trial["answer"] else {}
"""
OWN = [{"type": "python", "python": "mine.py:grade"}]


@pytest.mark.parametrize(
    ("right", "labelled_wrong", "junk", "problem"),
    [
        (0.9, 0.6, 0.3, None),
        (0.8, 0.8, 0.8, "blank answers pass"),
        (0.2, 0, 0, "expected answers fail"),
        (0.8, 0.9, 0, "catches none"),
    ],
)
def test_a_numeric_grader_must_score_right_answers_above_wrong_ones(
    write_eval, right, labelled_wrong, junk, problem
):
    files = {"mine.py": SCORER.format(right, labelled_wrong, junk)}

    result = validated(labelled_eval(write_eval, 2, 2, OWN, files))

    assert problem in " ".join(result.problems) if problem else result.trusted
    assert result.against_people[0].agreement.auc.mean == (
        0.5 if right == labelled_wrong else right > labelled_wrong
    )


def test_a_numeric_grader_drifts_when_its_scores_move_far(write_eval, monkeypatch):
    code = "import os\n" + SCORER.format(1, 0, "float(os.environ['JUNK'])")
    app = {"model": "claude-haiku-5-5", "isolation": "none"}
    path = write_eval(files={"mine.py": code}, graders=OWN, app=app, validation={"cases": 1})

    def drift(junk):
        monkeypatch.setenv("JUNK", junk)
        return validated(path).drift

    assert (drift("0.1"), drift("0.15").drifted, drift("0.4").drifted) == (None, False, True)


def test_a_grader_that_passes_a_list_of_every_label_is_warned_of(write_eval):
    lenient = validated(write_eval(graders=[{"type": "contains", "whole_words": True}]))

    assert lenient.trusted and any("lists every label" in note for note in lenient.notes)
    assert not validated(write_eval()).notes


AGENT = """
def run(request):
    open("done.txt", "w").close()
    return "Done."
def grade(trial):
    import os
    return os.path.exists("done.txt") or {idle_passes}
"""


@pytest.mark.parametrize("idle_passes", [False, True])
def test_an_end_state_grader_is_known_and_doing_nothing_is_still_caught(write_eval, idle_passes):
    files = {"mine.py": AGENT.format(idle_passes=idle_passes)}
    app = {"python": "mine.py:run"}

    result = validated(write_eval(files=files, app=app, graders=OWN, validation={"cases": 1}))

    assert "doing nothing passes" in result.problems[0] if idle_passes else result.trusted


def test_a_sample_of_the_app_hides_its_secrets_as_a_trial_does(server, write_eval):
    key = "a-key-of-the-app"
    code = "import os\n\ndef answer(request):\n    return 'It is ' + os.environ['APP_KEY']\n"
    app = {"python": "app.py:answer", "env": {"APP_KEY": key}}
    path = write_eval(odd_rows(4), app=app, files={"app.py": code}, graders=[rubric()])
    server.script = judging(is_right)
    validated(path)
    asked = [part(request, "answer") for request in judge_calls(server)]
    assert "It is [secret]" in asked
    assert key not in "".join(request.user for request in server.requests)
