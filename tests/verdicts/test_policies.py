"""Properties of the one decision, under each policy that uses it."""

import random

import pytest

from benchmarks import gate
from evalclimb.engine.trials.score_table import ScoreTable
from evalclimb.engine.trials.trial import TrialKey
from evalclimb.engine.verdicts.comparison import Comparison
from evalclimb.engine.verdicts.decide import decide, decide_alone
from evalclimb.ground.base.case import Case
from evalclimb.ground.spec.climb import ClimbSpec
from evalclimb.stages.climb.keep import round_policy
from evalclimb.stages.climb.sealed import sealed_policy
from evalclimb.stages.monitor.night import Watch
from evalclimb.stages.monitor.run_scores import Pairing, RunScores, gate_policy
from tests.climb.dry import CRASH, table, trial

QUALITY, COST = ClimbSpec(), ClimbSpec(objective="cost", margin=0.2)
GATE = gate_policy(guardrails=["polite"])
POLICIES = {
    "round": round_policy(QUALITY, 0.1),
    "cost round": round_policy(COST, 0.1),
    "sealed": sealed_policy(QUALITY, ["polite"], 0.1),
    "cost sealed": sealed_policy(COST, ["polite"], 0.1),
    "gate and side by side": GATE,
    "gate with a margin": gate_policy(0.2, ["polite"]),
}
CASES = {f"case {n}": Case(id=f"case {n}", input="", must_pass=n == 0) for n in range(40)}


def drawn(dice):
    """Returns the trials of two variants, with partial credit, outages and crashes."""
    repeats, gain = dice.choice([1, 2]), dice.choice([-0.1, 0, 0.1, 0.4])
    outages, crashes = dice.choice([0, 0, 0.04]), dice.choice([0, 0, 0.05])

    def outcome(skill, cost):
        if (luck := dice.random()) < outages + crashes:
            return None if luck < outages else CRASH
        score = 1 if dice.random() < skill else dice.choice([0, 0, 0.5])
        return {
            "passed": score,
            "cost": cost * dice.uniform(0.8, 1.2),
            "polite": dice.random() < 0.98,
        }

    return {
        TrialKey(variant, case, repeat): outcome(1 if case == "case 0" else skill, cost)
        for variant, skill, cost in (("old", 0.55, 1), ("new", 0.55 + gain, 0.9))
        for case in CASES
        for repeat in range(repeats)
    }


def passes(trials):
    scores = [trial(key, found) for key, found in trials.items()]
    sides = ScoreTable(table("case", len(CASES), must_pass=["case 0"]).cases, scores)
    comparison = Comparison(sides["old"], sides["new"])
    before, after = (
        RunScores.of(name, "panel", CASES, (it for it in scores if it.key.variant == name))
        for name in ("old", "new")
    )
    return {name: decide(comparison, policy).passed for name, policy in POLICIES.items()} | {
        "night": Watch(before, None, Pairing(GATE)).decide(after, after)[1].passed,
        "run": decide_alone(sides["new"], 0.1).passed,
    }


def test_more_failures_of_the_app_never_turn_a_verdict_into_a_pass():
    turned = set()
    for seed in range(40):
        dice = random.Random(seed)
        trials = drawn(dice)
        scored = [key for key, it in trials.items() if key.variant == "new" and it is not None]
        dice.shuffle(scored)
        earlier = passes(trials)
        for crashed in (1, 2, 4, 8, 16, len(scored)):
            now = passes(trials | dict.fromkeys(scored[:crashed], CRASH))
            assert not [name for name in now if now[name] and not earlier[name]], (seed, crashed)
            turned |= {name for name in now if earlier[name] and not now[name]}
            earlier = now
        assert not any(now.values()), "an app that always fails passes nothing"
    assert turned == now.keys(), "the tables hold passes under every policy"


def test_an_app_that_always_fails_passes_nothing_however_low_the_score_was():
    trials = {TrialKey("old", case, 0): {"passed": int(case == "case 1")} for case in CASES}
    trials |= {TrialKey("new", case, 0): CRASH for case in CASES}
    scores = ScoreTable(table("case", len(CASES)).cases, map(trial, trials, trials.values()))

    found = decide(Comparison(scores["old"], scores["new"]), GATE)

    assert (found.finding, found.exit_code) == ("more_failures", 3)


@pytest.mark.parametrize(("app", "reruns_both"), [("Mostly failing", False), ("Noisy", True)])
def test_an_unchanged_app_is_seldom_a_regression(app, reruns_both):
    regressions, _ = gate.shares(50, app, "none", reruns_both, gates=400)

    assert regressions <= 0.05
