"""Intervals, the noise gate and the sealed result."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from benchmarks.search.floor import check_floor
from benchmarks.search.world import Laws
from evalclimb.engine.trials.score_table import CaseFacts
from evalclimb.engine.verdicts.comparison import Comparison
from evalclimb.ground.spec.climb import ClimbSpec
from evalclimb.ground.stats import floor
from evalclimb.ground.stats.interval import mean_score, paired
from evalclimb.presentation.climb import sealed_grounds
from evalclimb.presentation.noise import advise
from evalclimb.stages.climb.noise import assess
from evalclimb.stages.climb.sealed import Earlier, level_after, sealed_policy, sealed_result
from evalclimb.stages.climb.state import Splits
from tests.climb.dry import Dry, fill, table


def test_the_paired_interval_is_the_t_interval_with_two_more_differences():
    differences = [0, 1, 0.5, 0, -1 / 3, 1, 0, 0]
    expected = stats.ttest_1samp([*differences, 1, -1], 0).confidence_interval()

    found = paired(differences)

    assert found.interval == pytest.approx(tuple(expected))
    assert found.mean == pytest.approx(np.mean(differences))


def test_identical_values_never_give_certainty():
    assert paired([0] * 10).high > 0.2 and mean_score([1] * 10).low < 0.8
    assert paired([]).interval == (-1, 1)
    assert paired([1 / 3 - 1, 1 / 3, 1 / 3]).mean == 0


def test_copied_repeats_and_grouped_cases_do_not_narrow_an_interval():
    def interval(copies, repeats):
        split = table("case", 20 * copies, groups=[str(n % 20) for n in range(20 * copies)])
        fill(split, "old", [n % 2 == 0 for n in range(20)] * copies, repeats)
        fill(split, "new", [n % 4 != 1 for n in range(20)] * copies, repeats)
        return Comparison(split["old"], split["new"]).change.interval

    assert interval(1, 10) == interval(1, 1) == pytest.approx(interval(3, 1))


@pytest.mark.parametrize(
    ("name", "within"),
    [("tau_airline", 0.1467), ("cruxeval_input", 0.0419), ("cruxeval_output", 0.0290)],
)
def test_within_matches_published_repeated_trials(public_data, name, within):
    cases = (
        pd.read_csv(public_data / "datasets" / "repeated_trials" / f"{name}.csv")
        .groupby("case_id")
        .passed
    )

    found = floor.within_variance(cases.sum().to_numpy(), cases.count().to_numpy())

    assert found == pytest.approx(within, abs=0.0001)


def test_the_floor_predicts_the_half_width():
    found = check_floor(Laws(), min_gain=0.1, repeats=3, comparisons=200)

    assert found.half_width == pytest.approx(found.floor, rel=0.1)


def gate(passing, size, earlier=(), flaky=False, **settings):
    splits = Splits(*(table(part, size) for part in Splits._fields))
    for split in splits[:2]:
        fill(split, "base", [n < passing * size for n in range(size)])
        fill(split, "base", [(n < passing * size) != (flaky and n % 2) for n in range(size)])
    spec = ClimbSpec(**settings)
    found = assess(splits, "base", spec, 1, earlier)
    return found, " ".join(advise(found, usd_per_trial=0.01))


def test_the_gate_advises_the_fewest_cases_and_the_smallest_gain_that_pass_it():
    refused, _ = gate(0.5, 14, min_gain=0.05)

    assert not refused.ready and refused.floor > 0, "a deterministic app has a floor too"
    assert gate(0.5, refused.cases_needed, min_gain=0.05)[0].ready
    assert not gate(0.5, refused.cases_needed - 1, min_gain=0.05)[0].ready
    assert gate(0.5, 14, min_gain=refused.smallest_gain)[0].ready


def test_the_gate_offers_repeats_with_their_cost_where_they_would_do():
    found, advice = gate(0.5, 100, flaky=True)

    assert (found.ready, found.within, found.repeats_needed) == (False, 0.25, 4)
    assert "`repeats: 4`. The final test would take 800 trials, about $8.00" in advice


@pytest.mark.parametrize("passing", [0.98, 1])
def test_a_high_baseline_stops_a_quality_climb_but_not_a_cost_climb(passing):
    found, advice = gate(passing, 200)

    assert not found.ready and "objective: cost" in advice
    assert gate(passing, 5, objective="cost")[0].ready


def test_patches_that_also_broke_cases_raise_the_floor():
    def floor_after(app):
        earlier = Dry(app, lambda *_: ["new"], drafts=1, max_rounds=1).finish()
        assert earlier[0].decision == "kept"
        return gate(0.5, 100, earlier)[0].floor

    clean = floor_after(lambda variant, _, n: n % 10 < (5 if variant == "base" else 7))
    churning = floor_after(lambda v, _, n: n % 10 < 5 if v == "base" else n % 10 > 2)

    assert clean == pytest.approx(gate(0.5, 100)[0].floor, abs=0.002) and churning > 2 * clean


def test_partial_credit_has_a_lower_floor_than_passes_at_the_same_score():
    splits = Splits(*(table(part, 40) for part in Splits._fields))
    for split in splits[:2]:
        fill(split, "base", [0.6] * 40)
        fill(split, "base", [0.8] * 40)
    found = assess(splits, "base", ClimbSpec(), 1)
    assert (found.score, found.within) == pytest.approx((0.7, 0.02))
    assert found.shift == pytest.approx(0.1 * (0.1 / 0.3 - 0.1))


def sealed(old, new, earlier=(), **settings):
    split, spec = table("sealed", len(old)), ClimbSpec(**settings)
    fill(split, "old", [{"passed": passed, "cost": 4} for passed in old])
    fill(split, "new", [{"passed": passed, "cost": 1} for passed in new])
    found = sealed_result(
        Comparison(split["old"], split["new"]), sealed_policy(spec, (), 0.1), earlier
    )
    return found, sealed_grounds(found)


def passing(count, of=100):
    return [n < count for n in range(of)]


@pytest.mark.parametrize(
    ("new", "finding"),
    [
        (passing(70), "gain"),
        (passing(52), "unproven"),
        (passing(30), "worse"),
        ([None] * 8 + passing(60)[8:], "unproven"),
        ([None] * 40 + passing(70)[40:], "too_many_unscored"),
        ([None] * 100, "too_many_unscored"),
    ],
)
def test_only_a_gain_that_survives_its_unscored_trials_is_recommended(new, finding):
    found, words = sealed(passing(50), new)

    assert found.finding == finding
    assert found.recommend == words.startswith("the gain is statistically") == (finding == "gain")


def test_the_baselines_unscored_trials_count_as_passes():
    assert sealed(passing(50), passing(60))[0].recommend
    assert not sealed(passing(50)[:52] + [None] * 8 + [False] * 40, passing(60))[0].recommend


def test_a_worn_sealed_set_needs_a_clearer_gain():
    earlier = [Earlier(run="climb", gain=0, interval=(-0.1, 0.1))] * 9

    assert sealed(passing(50), passing(57))[0].recommend
    worn, _ = sealed(passing(50), passing(57), earlier)
    assert (worn.level, worn.opening, worn.recommend) == (level_after(9), 10, False)
    assert level_after(0) == 0.95
    assert sum((1 - level_after(k)) / 2 for k in range(30)) <= 0.05


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (passing(90), passing(90), "cost fell by 75.0%, and quality held"),
        (passing(90), passing(70), "saves 75.0%, but the score fell by 20 points"),
        (passing(9, 11), passing(9, 11), "is not ruled out, and the margin is 5 points; about"),
    ],
)
def test_a_cost_climb_ends_in_one_of_three_ways(old, new, words):
    assert words in sealed(old, new, objective="cost")[1]


def test_the_sealed_result_uses_real_cases_where_there_are_any():
    made_up = CaseFacts("a", split="sealed", kind="synthetic")
    real = CaseFacts("b", split="sealed", kind="ticket")

    assert Splits.of([made_up, real]).sealed.cases.ids == ["b"]
    vital = made_up._replace(must_pass=True)
    both = Splits.of([vital, real]).sealed
    fill(both, "old", [False, True])
    fill(both, "new", [True, False])
    found = sealed_result(Comparison(both["old"], both["new"]), sealed_policy(ClimbSpec(), (), 0.1))
    assert (found.gain, found.finding, found.objection.cases) == (1, "vetoed", ("a",))
    assert Splits.of([made_up]).sealed.cases.ids == ["a"]
