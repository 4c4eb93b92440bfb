"""Bias, coverage and power of a confirmation, in simulated worlds with known truth.

python -m benchmarks.confirm [--repetitions 2000]
"""

import argparse
from statistics import fmean
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evalclimb.engine.trials.score_table import CaseFacts, CaseIndex, Measure, Metric, VariantScores
from evalclimb.engine.verdicts.comparison import Comparison
from evalclimb.ground.spec.climb import ClimbSpec
from evalclimb.ground.stats.interval import paired
from evalclimb.stages.climb.confirm.sample import LabelledComparison, draw, sort_inputs
from evalclimb.stages.climb.sealed import Sealed, sealed_policy, sealed_result

INPUTS = CaseIndex(CaseFacts(f"{number:04}") for number in range(1000))
BASELINE, JUDGE_ERRS = 0.6, 0.05
SEALED_SIZES = (40, 160)
Verdicts = NDArray[np.bool_]


class World(NamedTuple):
    """Shares of all traffic. Under a judge, no two answers are equal."""

    fixed: float
    broken: float
    wrong_in_two_ways: float = 0
    labels: int = 40
    judged: bool = False
    judge_is_fooled: float = 0
    """The share of the winner's wrong answers that the judge passes."""
    labels_wrong: float = 0

    @property
    def gain(self) -> float:
        return self.fixed - self.broken


WORLDS = {
    "Labels, +10, 22% differ": World(0.14, 0.04, 0.04),
    "Labels, +5, 12% differ": World(0.075, 0.025, 0.02),
    "Labels, no gain": World(0.09, 0.09, 0.04),
    "A sound judge, +15": World(0.20, 0.05, labels=60, judged=True),
    "A gamed judge, no gain": World(0.08, 0.08, labels=60, judged=True, judge_is_fooled=0.75),
    "Labels, +10, 5% of labels wrong": World(0.14, 0.04, 0.04, labels_wrong=0.05),
}


def traffic(world: World, rng: np.random.Generator) -> tuple[Verdicts, Verdicts, Verdicts]:
    """Returns where the baseline is right, where the winner is, and where they answer alike."""
    shares = [world.fixed, world.broken, world.wrong_in_two_ways, BASELINE - world.broken]
    kind = rng.choice(5, len(INPUTS), p=[*shares, 1 - sum(shares)])
    return np.isin(kind, (1, 3)), np.isin(kind, (0, 3)), (kind > 2) & (not world.judged)


def answered(judged: Verdicts) -> VariantScores:
    """Returns one variant's trials as a confirmation takes them, with the judge's verdicts."""
    scores = VariantScores(INPUTS)
    scores.attempts += 1
    measures: dict[Measure, Verdicts | int] = {"quality": 1, "passed": 1, Metric("judge"): judged}
    for measure, values in measures.items():
        sums = scores.sums(measure)
        sums.totals[:], sums.squares[:], sums.counts[:] = values, values, 1
    return scores


def confirm(world: World, rng: np.random.Generator) -> Sealed:
    """Sorts, draws, weighs and decides with the product's code. The world gives the labels."""

    def sometimes(share: float) -> Verdicts:
        return rng.random(len(INPUTS)) < share

    before, after, equal = traffic(world, rng)
    old = answered(before ^ sometimes(JUDGE_ERRS))
    new = answered(after ^ sometimes(JUDGE_ERRS) | sometimes(world.judge_is_fooled))
    judges = ["judge"] if world.judged else []
    strata = sort_inputs(Comparison(old, new), set(INPUTS.named(equal)), judges)
    before, after = (side ^ sometimes(world.labels_wrong) for side in (before, after))
    said = after.astype(float) - before
    drawn = draw(strata, (), world.labels, world.judged, rng)
    labelled = {case_id: float(said[INPUTS.position[case_id]]) for case_id in drawn}
    comparison = LabelledComparison(old, new, strata=strata, labelled=labelled)
    return sealed_result(comparison, sealed_policy(ClimbSpec(), (), 0.1))


def sealed_instead(world: World, rng: np.random.Generator) -> list[bool]:
    """Says whether so many plain cases, each with a right label, would have shown a gain."""
    before, after, _ = traffic(world, rng)
    return [paired((after.astype(float) - before)[:size]).low > 0 for size in SEALED_SIZES]


class Figures(NamedTuple):
    bias: float
    coverage: float
    half_width: float
    confirmed: float


def measure(world: World, repetitions: int, rng: np.random.Generator) -> Figures:
    results = [confirm(world, rng) for _ in range(repetitions)]
    low, high = np.array([result.interval for result in results]).T
    return Figures(
        bias=float(np.mean(np.array([result.gain for result in results]))) - world.gain,
        coverage=fmean((low <= world.gain) & (world.gain <= high)),
        half_width=fmean(high - low) / 2,
        confirmed=fmean(result.recommend for result in results),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repetitions", type=int, default=2000)
    repetitions = parser.parse_args().repetitions
    plain = " | ".join(f"{size} sealed cases" for size in SEALED_SIZES)
    print(f"| World | Labels | Bias | Coverage | Half-width | Confirmed | {plain} |")
    print("|---" * (6 + len(SEALED_SIZES)) + "|")
    for seed, (name, world) in enumerate(WORLDS.items()):
        rng = np.random.default_rng(seed)
        found = measure(world, repetitions, rng)
        shown = np.mean([sealed_instead(world, rng) for _ in range(repetitions)], axis=0)
        print(
            f"| {name} | {world.labels} | {100 * found.bias:+.2f} | {found.coverage:.1%} "
            f"| {100 * found.half_width:.1f} | {found.confirmed:.1%} "
            f"| {' | '.join(f'{share:.1%}' for share in shown)} |"
        )


if __name__ == "__main__":
    main()
