import pytest

from benchmarks import nights
from evalclimb.ground.base.errors import InputError
from evalclimb.ground.spec.load import check_settings
from evalclimb.ground.spec.service import NightlySpec
from evalclimb.presentation.advice import Reader
from evalclimb.presentation.presenter import present, worded
from evalclimb.stages.monitor.night import Watch
from evalclimb.stages.monitor.run_scores import Pairing, gate_policy
from tests.service.cards import card, failing


def watch(baseline, last_good=None, logged=False):
    return Watch(baseline, last_good, Pairing(logged=logged))


def found_by(night, first, rerun, drift=None):
    return worded(night.result(first, rerun, drift)).findings


def test_a_drop_alarms_only_if_a_rerun_confirms_it():
    night, dropped = watch(failing(10)), failing(30)
    assert night.wants_rerun(dropped)
    assert list(found_by(night, dropped, failing(30))) == ["regression"]
    assert list(found_by(night, dropped, failing(11))) == ["steady"]
    assert not night.wants_rerun(failing(11))


def test_a_slow_decline_cannot_hide_behind_the_last_good_night():
    findings = found_by(watch(failing(10), last_good=failing(29)), failing(30), failing(30))
    assert "Since the baseline, the score fell by 20 points" in findings["regression"]


def test_losing_a_recent_gain_is_a_regression_too():
    findings = found_by(watch(failing(30), last_good=failing(10)), failing(30), failing(30))
    assert "Since the last good night" in findings["regression"]


def test_an_outage_in_the_run_or_the_rerun_is_inconclusive():
    night, outage = watch(failing(0)), card("?" * 60 + "0" * 40)
    assert not night.wants_rerun(outage)
    assert list(found_by(night, outage, None)) == ["inconclusive"]
    assert list(found_by(night, failing(30), outage)) == ["inconclusive"]


def test_a_drop_under_a_drifted_judge_is_drift_not_a_regression():
    findings = found_by(watch(failing(10)), failing(30), None, drift="It moved.")
    assert findings == {"judge_drift": "It moved."}


def test_hard_new_cases_are_a_changed_mix_not_a_regression():
    night, tonight = watch(failing(10)), card("0" * 10 + "1" * 90 + "0" * 20)
    assert not night.wants_rerun(tonight)
    assert list(found_by(night, tonight, None)) == ["case_mix"]
    assert list(found_by(night, card("0" * 10 + "1" * 110), None)) == ["steady"]


def test_changed_graders_do_not_quietly_move_the_baseline():
    night = watch(failing(10, panel="old")).result(failing(10, run="tonight"), None, None)
    said = present(worded(night), Reader("terminal", "nightly"))
    assert said.title == "Inconclusive" and "evalclimb pin EVAL tonight" in said.next_step


def test_a_must_pass_case_that_breaks_twice_is_a_regression():
    passing, broken = (failing(n, must_pass=lambda n: n == 0) for n in (0, 1))
    assert watch(passing).wants_rerun(broken)
    assert list(found_by(watch(passing), broken, broken)) == ["regression"]
    assert list(found_by(watch(passing), broken, passing)) == ["steady"]


def window(easy, hard, first, tags=("easy", "hard")):
    """Nine in ten easy answers pass, and three in ten hard ones."""
    results = "1111111110" * (easy // 10) + "1110000000" * (hard // 10)
    return card(results, first=first, tags=lambda n: (tags[n - first >= easy],))


def test_logged_windows_tell_harder_traffic_from_worse_answers():
    night = watch(window(250, 50, first=0), logged=True)
    assert list(found_by(night, window(100, 200, 1000), window(100, 200, 2000))) == ["case_mix"]
    worse = [window(100, 200, first, tags=("easy", "easy")) for first in (1000, 2000)]
    assert "regression" in found_by(night, *worse)


def test_a_guardrail_is_watched_in_logged_windows_too():
    def polite(share, first):
        return card("1" * 100, first=first, metrics=lambda n: {"polite": n % 100 < share})

    night = Watch(polite(100, 0), None, Pairing(gate_policy(guardrails=["polite"]), logged=True))
    verdict = night.result(polite(70, 100), polite(70, 200), None).decided_by
    assert (verdict.finding, verdict.metric) == ("fell", "polite")


def test_bad_feedback_does_not_explain_a_regression_away():
    tags = ("feedback:positive", "feedback:negative")
    night = watch(window(250, 50, 0, tags), logged=True)
    findings = found_by(night, window(100, 200, 1000, tags), window(100, 200, 2000, tags))
    assert list(findings) == ["regression"]


def test_simulated_nights_rarely_alarm_and_catch_a_ten_point_drop():
    assert nights.share(nights.unchanged, nights.months(15, 300)) <= 0.02
    assert nights.share(nights.sudden_drop, nights.months(40, 300)) >= 0.9


@pytest.mark.parametrize(
    ("key", "value", "remedy"),
    [("cron", "nightly", "0 3"), ("cron", "0 25 * * *", "hour"), ("timezone", "CEST", "IANA")],
)
def test_a_bad_schedule_names_its_key_value_and_remedy(key, value, remedy):
    with pytest.raises(InputError, match=f"{key}: '{value.replace('*', '.')}'.*{remedy}"):
        check_settings({key: value}, NightlySpec, "eval.yaml")
