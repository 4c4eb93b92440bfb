"""Rates corrected for the judge's errors. The judges are scripted."""

import csv
import random
from collections import Counter
from pathlib import Path
from statistics import fmean

import pytest

from evalclimb import Eval
from evalclimb.ground.stats.strata import Verdicts, corrected_rate
from tests.evals import number_in, odd_rows, parity
from tests.graders.doubles import judge_calls, judging, part, rubric
from tests.scripted import Say

PASSED, FAILED = Verdicts(True, True), Verdicts(False, False)


def write_labels(path, rows):
    with (path.parent / "labels.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("input", "answer", "label"), *rows])


@pytest.fixture
def labelled(write_eval, prefect):
    return write_eval(
        odd_rows(90, part="train"),
        graders=[rubric({"name": "right", "text": "The reply is right."}, votes=1)],
        validation={"labels": [{"path": "labels.csv", "criterion": "right"}]},
    )


def test_a_blind_judges_100_percent_is_corrected_to_the_labels_67(labelled, server, cli):
    server.script = judging(lambda request: True)
    write_labels(labelled, [(f"Is {n} odd?", parity(n), int(n % 3 > 0)) for n in range(60)])
    result = cli("run", labelled, "--json").json
    (rate,) = result["criteria"]
    assert (result["score"], rate["judged"]["mean"]) == (1, 1)
    assert rate["corrected"]["mean"] == pytest.approx(2 / 3)
    assert 0.5 < rate["corrected"]["low"] < rate["corrected"]["high"] < 0.8
    assert (rate["criterion"], rate["labels"], rate["assumed_from"]) == ("right", 60, 0)
    assert len(judge_calls(server)) == 90

    said = "is met in 66.7% ("
    printed = " ".join(cli("run", labelled).out.split())
    assert said in printed
    assert "The judge says 100" in printed
    assert "assumed" not in printed
    report = Path(Eval(labelled).report().report).read_text()
    assert said in report
    assert "labels disagree</h1>" in report

    write_labels(labelled, [(f"Is {n} odd?", parity(n), n % 2) for n in range(60)])
    assert "is met in 50.0% (" in Path(Eval(labelled).report().report).read_text()


@pytest.mark.slow
def test_labels_of_other_outputs_are_graded_once_and_said_to_be_assumed(labelled, server, cli):
    """The judge fails a third of the app's replies. Half of the labels are of such replies."""
    server.script = judging(lambda request: number_in(part(request, "input")) % 3 > 0)
    failed = [(f"Is {n} odd?", "Hm.", int(n % 4 == 0)) for n in range(0, 60, 3)]
    passed = [(f"Is {n} odd?", "Hm.", 1) for n in range(1, 60, 3)]
    write_labels(labelled, failed + passed)
    (rate,) = Eval(labelled).run().criteria
    assert rate.corrected.mean == pytest.approx(2 / 3 + 1 / 3 * 1 / 4)
    assert (rate.labels, rate.assumed_from) == (40, 40)
    assert len(judge_calls(server)) == 90 + 40
    assert "as it did on 40 labelled replies" in " ".join(cli("run", labelled).out.split())
    assert len(judge_calls(server)) == 2 * 90 + 40

    write_labels(labelled, failed)
    assert Eval(labelled).run().criteria[0].corrected is None


def test_a_cut_off_reply_meets_no_criterion(labelled, server):
    def app(request):
        number = number_in(request.user)
        return parity(number) if number < 60 else Say("Well", stop_reason="max_tokens")

    server.script = judging(lambda request: True, app)
    write_labels(labelled, [(f"Is {n} odd?", parity(n), n % 2) for n in range(60)])
    (rate,) = Eval(labelled).run().criteria
    assert (rate.judged.mean, rate.corrected.mean) == pytest.approx((2 / 3, 1 / 3))


def test_a_run_survives_a_missing_label_file(labelled, server):
    server.script = judging(lambda request: True)
    result = Eval(labelled).run(sample=5)
    assert (result.score, result.criteria) == (1, [])
    assert "labels.csv" in result.warnings[-1]


def test_labels_chosen_by_the_combined_verdict_do_not_bias_a_criterion():
    """Replies that fail another grader are mostly bad on this one too, unseen by its judge."""
    other = Verdicts(met=True, passed=False)
    chances, sizes = {PASSED: 0.9, other: 0.3, FAILED: 0.1}, {PASSED: 800, other: 100, FAILED: 100}
    rng, rates = random.Random(0), []
    for _ in range(400):
        drawn = Counter({PASSED: 30, other: 15, FAILED: 15}).elements()
        rates.append(
            corrected_rate(sizes, [(it, rng.random() < chances[it]) for it in drawn], 1000)
        )
    assert fmean(rate.mean for rate in rates) == pytest.approx(0.76, abs=0.01)
    assert fmean(rate.low <= 0.76 <= rate.high for rate in rates) >= 0.93


def test_two_outputs_give_a_wide_interval_however_many_labels_there_are():
    rate = corrected_rate({PASSED: 2}, [(PASSED, True)] * 53 + [(FAILED, False)] * 7, 2)
    assert rate.mean == 1 and rate.low < 0.3
