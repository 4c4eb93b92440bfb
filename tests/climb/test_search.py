"""Rounds, screening and guardrails, in memory."""

import math
import random

import pytest

from evalclimb.engine.trials.score_table import CaseFacts
from evalclimb.presentation.climb import round_reason
from evalclimb.stages.climb.search import next_step
from evalclimb.stages.climb.state import Contender, in_fold
from tests.climb.dry import CRASH, Dry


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
    assert len(set(dry.keys)) == len(dry.keys), "its screening trials count again"
    assert dry.trials("good") <= 100, "it is plainly better on a part of each split"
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


def test_a_change_that_is_plainly_worse_on_held_out_costs_a_part_of_it():
    def app(variant, part, n):
        return n % 10 < (5 if variant == "base" else 9 if part == "train" else 1)

    dry = Dry(app, only("new"), sizes=(100, 200))

    assert dry.round().overfit and dry.trials("new", "heldout") == 16


def test_a_slight_change_takes_most_cases_and_a_must_pass_case_all():
    def churning(variant, part, n):
        return n % 2 == 0 if variant == "base" else n % 2 == 1 or n < 2 or part == "train"

    slight = Dry(churning, only("new"), (50, 100))
    guarded = Dry(threshold_app(new=9), only("new"), (100, 100), must_pass=["heldout 0"])

    assert slight.round().heldout.n > 80
    assert (guarded.round().decision, guarded.trials("new")) == ("kept", 200)


def test_the_proposer_gets_the_train_cases_that_a_plain_winner_skipped():
    dry = Dry(threshold_app(new=9), lambda n, _: ["new"] if n == 1 else [], sizes=(100, 40))
    dry.round()
    assert dry.trials("new", "train") < 100

    dry.round()
    assert dry.trials("new", "train") == 100


def test_the_best_of_several_good_drafts_wins_the_run_off():
    def app(variant, part, n):
        """The lesser drafts do best on the cases that they claim, which are screened first."""
        return n < 20 if variant == "base" else n % 10 < 9 if variant == "best" else n % 100 < 65

    claims = tuple(f"train {n}" for n in range(20, 40))
    drafts = [Contender("good", claims), Contender("fair", claims), "best"]

    assert Dry(app, lambda *_: drafts, sizes=(100, 40)).round().variant == "best"


@pytest.mark.parametrize(("together", "winner"), [({0, 1, 2}, "both"), ({3}, "left")])
def test_drafts_that_fix_different_cases_go_forward_as_one_if_that_is_no_worse(together, winner):
    passing = {"base": {0}, "left": {0, 1}, "right": {0, 2}, "both": together}
    dry = Dry(lambda v, _, n: n % 4 in passing[v], lambda *_: ["left", "right"], sizes=(80, 40))
    dry.merger = lambda parts: "both" if set(parts) == {"left", "right"} else None

    assert dry.round().variant in ({"both"} if winner == "both" else {"left", "right"})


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


@pytest.mark.parametrize(("drafts", "trials"), [(1, 3 * 60), (4, 48)])
def test_only_the_plain_loop_repeats_a_deterministic_app(drafts, trials):
    dry = Dry(threshold_app(new=8), only("new"), state={"repeats": 3}, drafts=drafts)

    assert dry.round().decision == "kept" and dry.trials("new") == trials


def test_a_noisy_app_pays_for_an_obvious_win_with_few_cases_and_for_a_close_call_with_more():
    def held_out_trials(rate, seed):
        luck = random.Random(seed)

        def app(variant, part, n):
            return luck.random() < (0.3 if variant == "base" else 1 if part == "train" else rate)

        dry = Dry(app, only("new"), (40, 80), {"within": 0.2})
        dry.round()
        return dry.trials("new", "heldout")

    assert max(held_out_trials(1, seed) for seed in range(10)) <= 16
    assert sum(held_out_trials(0.3, seed) for seed in range(10)) > 10 * 24


@pytest.mark.parametrize(
    ("passing", "winner"),
    [({"second": 8, "third": 10}, "third"), ({"second": 8, "third": 8}, "second"), ({}, "first")],
)
def test_a_revision_takes_its_drafts_place_only_if_it_holds_up(passing, winner):
    app = threshold_app(base=2, first=7, **{"second": 3} | passing)
    dry = Dry(app, only("first"), (200, 40), {"revisions": 2})
    dry.revisions = {"first": "second", "second": "third", "third": "fourth"}

    played = dry.round()

    assert (played.variant, played.decision) == (winner, "kept")
    assert {key.variant for key in dry.keys if key.case_id.startswith("heldout")} == {
        "base",
        winner,
    }
    assert not dry.trials("fourth") and bool(dry.trials("third")) == bool(passing)


@pytest.mark.parametrize("drafts", [1, 4])
@pytest.mark.parametrize(
    ("errors", "finding"), [(3, "depends_on_unscored"), (20, "too_many_unscored")]
)
def test_errors_on_hard_cases_do_not_win_through_the_denominator(errors, finding, drafts):
    def app(variant, part, n):
        """The patch fixes one case, and errs on the first ones, of which two used to pass."""
        if variant == "base":
            return n < 2 or n > 20
        return None if n < errors else n >= 20

    played = Dry(app, only("new"), drafts=drafts).round()

    assert played.train.mean > 0 >= played.train.counted
    assert played.decision == "inconclusive" and played.decided_by.finding == finding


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
    dry = Dry(lambda v, _, n: n < 5 if v == "base" else n > 0, only("new"), must_pass=["heldout 0"])

    assert "must-pass case heldout 0" in round_reason(dry.round())


@pytest.mark.parametrize(("lost", "decision"), [(CRASH, "reverted"), (None, "inconclusive")])
def test_a_must_pass_case_that_is_lost_holds_a_patch_back(lost, decision):
    def app(variant, part, n):
        return n < 5 if variant == "base" else n > 0 or lost

    assert Dry(app, only("new"), must_pass=["heldout 0"]).round().decision == decision


def test_a_cost_guardrail_holds_back_a_patch_whose_cost_is_unknown():
    def app(variant, part, n):
        return {"passed": variant == "new" or n < 5, "cost": None if variant == "new" else 1}

    played = Dry(app, only("new"), guardrails={"cost": 0.2}).round()

    assert played.decision == "inconclusive" and "cost is unknown" in round_reason(played)


def test_screening_counts_a_drafts_crashes_against_it():
    def app(variant, part, n):
        if variant == "crashing":
            return CRASH if n % 10 < 4 else True
        return n % 10 < (8 if variant == "sound" else 5)

    assert Dry(app, lambda *_: ["crashing", "sound"], (200, 40)).round().variant == "sound"


def test_a_widening_gap_and_an_implausible_jump_are_flagged():
    def app(variant, part, n):
        step = {"base": 0, "1": 1, "2": 2}.get(variant)
        return step is None or n < 10 + step * (20 if part == "train" else 1)

    rounds = Dry(app, lambda number, _: [str(number)], (100, 100), max_rounds=3).finish()

    assert [r.flags for r in rounds] == [(), ("widening_gap",), ("implausible_jump",)]


def test_a_patch_that_a_person_declined_is_no_sign_of_a_stall():
    dry = Dry(threshold_app(v1=8), lambda number, _: [f"v{number}"], stall_rounds=2)
    dry.climb.rounds[:] = [
        dry.round().model_copy(update={"decision": "reverted", "declined": True})
    ]

    assert len(dry.finish()) == 3


@pytest.mark.parametrize("stall_rounds", [2, 3])
def test_a_keep_restarts_the_count_to_a_stall(stall_rounds):
    dry = Dry(threshold_app(v2=8), lambda number, _: [f"v{number}"], stall_rounds=stall_rounds)

    assert len(dry.finish()) == 2 + stall_rounds


def play_out(dry, fixable=True):
    while (step := next_step(dry.climb)) in ("round", "stall_analysis"):
        if step == "round":
            dry.round()
        else:
            dry.climb.fixable_stalls[len(dry.climb.rounds)] = fixable
    return step, len(dry.climb.rounds)


def fruitless(allowance, drafts=lambda number, _: [f"v{number}"], **settings):
    return Dry(threshold_app(), drafts, state={"allowance": allowance}, **settings)


def test_given_only_a_budget_a_climb_goes_on_through_stalls_and_spends_it():
    dry = fruitless(1000)
    stop, rounds = play_out(dry)

    assert stop == "budget" and rounds > 10
    assert 900 < sum(played.trials for played in dry.climb.rounds) <= 1000


@pytest.mark.parametrize(
    ("dry", "fixable", "ending"),
    [
        (fruitless(math.inf), True, ("stalled", 3)),
        (fruitless(1000), False, ("stalled", 3)),
        (fruitless(1000, on_stall="stop"), True, ("stalled", 3)),
        (fruitless(1000, max_rounds=10), True, ("max_rounds", 10)),
        (fruitless(1000, lambda *_: [None]), True, ("stalled", 3)),
    ],
    ids=["no budget", "nothing fixable", "stated stop", "stated rounds", "no usable patch"],
)
def test_what_ends_a_climb_before_its_budget(dry, fixable, ending):
    assert play_out(dry, fixable) == ending


def test_folds_differ_by_round_and_keep_a_group_whole():
    cases = [CaseFacts(str(n), group=f"g{n // 2}") for n in range(44)]
    folds = [{c.id for c in in_fold(cases, 0, n) if c.split == "heldout"} for n in (1, 1, 2)]

    assert folds[0] == folds[1] != folds[2] and len(folds[0]) == 22
    assert all(str(int(name) ^ 1) in folds[2] for name in folds[2])
