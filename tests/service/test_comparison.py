from xml.etree import ElementTree

import numpy as np
import pytest

from evalclimb.ground.base.errors import InputError
from evalclimb.ground.stats.interval import unpaired
from evalclimb.presentation.presenter import worded
from evalclimb.presentation.runs import comparison_markdown, junit_xml
from evalclimb.stages.monitor.compare import compare_scores
from evalclimb.stages.monitor.run_scores import Pairing, gate_policy
from tests.service.cards import card, failing


def compare(before, after, **options):
    return worded(compare_scores(before, after, Pairing(gate_policy(**options))))


@pytest.mark.parametrize(
    ("before", "after", "verdict", "code"),
    [(10, 25, "regression", 1), (10, 12, "no_change", 0), (25, 10, "improvement", 0)],
)
def test_only_a_change_beyond_noise_counts(before, after, verdict, code):
    comparison = compare(failing(before), failing(after))
    assert (comparison.verdict, comparison.exit_code) == (verdict, code)
    assert comparison.change == pytest.approx((before - after) / 100)


def test_the_smallest_drop_is_seen_and_one_case_fewer_is_not():
    flips = round(compare(failing(0), failing(0)).smallest_drop * 100)
    assert compare(failing(0), failing(flips)).verdict == "regression"
    assert compare(failing(0), failing(flips - 1)).verdict == "no_change"


def test_a_tiny_eval_says_that_it_can_see_no_drop():
    comparison = compare(card("111"), card("000"))
    assert comparison.smallest_drop is None
    assert "too few cases to show any drop" in comparison_markdown(comparison)


def test_a_margin_is_inconclusive_until_a_larger_loss_is_ruled_out():
    assert compare(failing(2, of=20), failing(2, of=20), margin=0.05).exit_code == 3
    assert compare(failing(20, of=200), failing(20, of=200), margin=0.05).exit_code == 0


def test_new_cases_and_corrected_answers_are_left_out_of_the_pairing():
    before = card("1" * 100, expected=lambda n: "old")
    after = card("0" * 20 + "1" * 80 + "0" * 50, expected=lambda n: "new" if n < 20 else "old")
    comparison = compare(before, after)
    assert (comparison.cases, comparison.change, comparison.after_score) == (80, 0, 1)


def test_neither_copied_repeats_nor_turns_of_one_conversation_narrow_the_interval():
    plain = compare(failing(0, of=20), failing(3, of=20))
    repeated = compare(failing(0, of=20, repeats=10), failing(3, of=20, repeats=10))
    turns = compare(*(failing(n, of=200, group=lambda n: f"g{n // 10}") for n in (0, 30)))
    assert plain.interval == repeated.interval == turns.interval


def test_unscored_trials_are_inconclusive_not_a_regression():
    comparison = compare(failing(0), card("?" * 50 + "0" * 50))
    assert (comparison.verdict, comparison.exit_code) == ("inconclusive", 3)
    assert len(comparison.decided_by.cases) == 50


def test_crashes_are_failures_on_either_side():
    crashing = card("!" * 50 + "1" * 50)
    assert compare(failing(0), crashing).verdict == "regression"
    assert compare(crashing, failing(0)).verdict == "improvement"
    assert compare(crashing, crashing).after_score == 0.5
    assert compare(card("!" * 100), failing(0)).verdict == "inconclusive"


@pytest.mark.parametrize(("result", "code"), [("1", 0), ("0", 1), ("!", 1), ("?", 3)])
def test_one_must_pass_case_decides_the_gate_and_its_junit_test(result, code):
    comparison = compare(failing(0), card(result + "1" * 99, must_pass=lambda n: n == 0))
    suite = ElementTree.fromstring(junit_xml(comparison, 'a <b> & "c"'))[0]
    assert comparison.exit_code == code
    assert [test.get("name") for test in suite] == ["no regression", "must pass: c0"]
    assert suite.get("name") == 'a <b> & "c"'
    assert (suite.get("failures") != "0", suite.get("errors") != "0") == (code == 1, code == 3)


def test_scores_of_other_graders_are_never_compared():
    with pytest.raises(InputError, match="regrade"):
        compare(failing(0, panel="old"), failing(0, panel="new"))


@pytest.mark.parametrize(("n", "rate"), [(10, 0.5), (30, 0.95), (200, 0.7)])
def test_the_unpaired_interval_covers_the_truth(n, rate):
    random = np.random.default_rng(0)
    windows = (random.random((500, 2, n)) < np.array([[rate], [rate - 0.1]])).astype(float)
    estimates = [unpaired([tuple(pair)], 0.95) for pair in windows.tolist()]
    assert np.mean([found.low <= -0.1 <= found.high for found in estimates]) >= 0.93
