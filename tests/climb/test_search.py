"""Rounds, screening and guardrails, in memory."""

import random

import pytest

from evalclimb.climb.state import Contender
from tests.climb.dry import Dry


def only(name):
    return lambda *_: [name]


def threshold_app(**passing):
    """A variant passes the cases whose number modulo 10 is below its own."""
    return lambda variant, part, n: n % 10 < passing.get(variant, 5)


def test_screening_sends_on_the_best_draft_and_spares_the_rest():
    app = threshold_app(bad=1, same=5, good=9)
    dry = Dry(app, lambda *_: ["bad", "same", "good"], sizes=(200, 100))

    played = dry.round()

    assert (played.variant, played.decision) == ("good", "kept")
    assert dry.trials("good") == 300, "its screening trials count again, and no case is skipped"
    assert dry.trials("bad") + dry.trials("same") <= 40
    assert dry.trials("bad", "heldout") == dry.trials("same", "heldout") == 0


def test_a_patch_for_a_few_cases_is_found_among_drafts_that_do_nothing():
    def app(variant, part, n):
        return n % 2 == 0 or (variant == "narrow" and n % 20 == 1)

    played = Dry(app, lambda *_: ["idle", "inert", "narrow"], sizes=(100, 40)).round()

    assert (played.variant, played.decision) == ("narrow", "kept")


def test_a_draft_is_screened_first_on_the_cases_that_it_claims():
    draft = Contender("new", ("train 77", "train 133", "heldout 1"))
    dry = Dry(threshold_app(), only(draft), sizes=(200, 20))
    dry.round()

    first_batch = {key.case_id for key in dry.keys[220:240]}
    assert {"train 77", "train 133"} <= first_batch and not dry.trials("new", "heldout")


def test_a_clear_loser_is_dropped_early():
    dry = Dry(threshold_app(bad=0), only("bad"), sizes=(200, 100))

    assert (dry.round().decision, dry.climb.rounds[0].discarded) == ("reverted", ("bad",))
    assert dry.trials("bad") <= 20


def test_a_runner_up_gets_another_chance_when_the_finalist_overfits():
    def app(variant, part, n):
        return n % 10 < {"flashy": 10 if part == "train" else 5, "sound": 8}.get(variant, 5)

    dry = Dry(app, lambda number, _: ["flashy", "sound"] if number == 1 else [], sizes=(100, 40))

    story = [(r.variant, r.decision, r.overfit) for r in dry.finish()]
    assert story == [("flashy", "reverted", True), ("sound", "kept", False)]


@pytest.mark.parametrize(("drafts", "trials"), [(1, 3 * 60), (4, 60)])
def test_only_the_plain_loop_repeats_a_deterministic_app(drafts, trials):
    dry = Dry(threshold_app(new=8), only("new"), state={"repeats": 3}, drafts=drafts)

    assert dry.round().decision == "kept" and dry.trials("new") == trials


def test_a_noisy_app_gets_repeats_for_a_close_call_only():
    def held_out_trials(rate, seed):
        luck = random.Random(seed)

        def app(variant, part, n):
            return luck.random() < (0.5 if variant == "base" else 1 if part == "train" else rate)

        dry = Dry(app, only("new"), (40, 40), {"repeats": 3, "within": 0.25})
        dry.round()
        return dry.trials("new", "heldout")

    assert {held_out_trials(1, seed) for seed in range(5)} == {40}
    assert sum(held_out_trials(0.5, seed) > 40 for seed in range(30)) > 12


@pytest.mark.parametrize("drafts", [1, 4])
@pytest.mark.parametrize(("errors", "decision"), [(3, "reverted"), (20, "inconclusive")])
def test_errors_on_hard_cases_do_not_win_through_the_denominator(errors, decision, drafts):
    def app(variant, part, n):
        """The patch fixes one case, and errs on the first ones, of which two used to pass."""
        if variant == "base":
            return n < 2 or n > 20
        return None if n < errors else n >= 20

    played = Dry(app, only("new"), drafts=drafts).round()

    assert played.train.mean > 0 >= played.train.counted
    assert played.decision == decision and "unscored" in played.reason


def test_a_patch_that_wins_despite_its_unscored_trials_is_kept():
    played = Dry(lambda v, _, n: n < 5 if v == "base" else n > 0 or None, only("new")).round()

    assert played.decision == "kept" and played.train.scored == 39


@pytest.mark.parametrize(
    ("worse", "limits", "decision"),
    [
        ({"safe": False}, {}, "reverted"),
        ({"safe": False}, {"safe": 0.5}, "kept"),
        ({"cost": 3}, {}, "kept"),
        ({"cost": 3}, {"cost": 0.2}, "reverted"),
        ({"cost": 1.2}, {"latency": 0.2}, "kept"),
    ],
)
def test_a_guardrail_vetoes_a_gain(worse, limits, decision):
    def app(variant, part, n):
        found = {"passed": variant == "new" or n % 2 == 0, "safe": True}
        return found | worse if variant == "new" and n % 4 == 0 else found

    played = Dry(app, only("new"), state={"guardrails": ("safe",)}, guardrails=limits).round()

    assert played.decision == decision and not played.overfit


def test_a_patch_may_not_break_a_must_pass_case():
    dry = Dry(lambda v, _, n: n < 5 if v == "base" else n > 0, only("new"))
    dry.climb.heldout.must_pass = {"heldout 0"}

    assert "must_pass case heldout 0" in dry.round().reason


def test_a_widening_gap_and_an_implausible_jump_are_flagged():
    def app(variant, part, n):
        step = {"base": 0, "1": 1, "2": 2}.get(variant)
        return step is None or n < 10 + step * (20 if part == "train" else 1)

    rounds = Dry(app, lambda number, _: [str(number)], (100, 100), max_rounds=3).finish()

    assert [r.flags for r in rounds] == [(), ("widening_gap",), ("implausible_jump",)]


@pytest.mark.parametrize("stall_rounds", [2, 3])
def test_a_keep_restarts_the_count_to_a_stall(stall_rounds):
    dry = Dry(threshold_app(v2=8), lambda number, _: [f"v{number}"], stall_rounds=stall_rounds)

    assert len(dry.finish()) == 2 + stall_rounds
