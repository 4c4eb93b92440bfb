"""The arithmetic of two variants on the same cases. `decide` turns it into a verdict."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from evalclimb.engine.trials.score_table import Measure, Metric, VariantScores, per_trial
from evalclimb.ground.stats.interval import (
    ROUNDING,
    Estimate,
    Floats,
    falls_more_often,
    paired,
    relative_saving,
    sign_test,
)

Resource = Literal["cost", "latency"]
RESOURCES: tuple[Resource, ...] = ("cost", "latency")


@dataclass(frozen=True)
class Comparison:
    """`after` against `before`, paired by case. Both are laid out on the same cases."""

    before: VariantScores
    after: VariantScores
    level: float = 0.95

    def case_means(self, measure: Measure = "quality") -> tuple[Floats, Floats]:
        """Returns both sides' means by case. Every grader gives the app's failures 0."""
        if not isinstance(measure, Metric):
            return self.before.means(measure), self.after.means(measure)
        applies = self.before.has(measure) | self.after.has(measure)
        return self.before.means(measure, applies), self.after.means(measure, applies)

    def unit_means(self, measure: Measure = "quality") -> list[Floats]:
        return self.after.cases.by_unit(*self.case_means(measure))

    def means(self, measure: Measure = "quality") -> list[float | None]:
        """Returns the mean before and after, on the cases that have a value on both sides."""
        return [float(side.mean()) if len(side) else None for side in self.unit_means(measure)]

    def differences(self, measure: Measure = "quality") -> Floats:
        before, after = self.unit_means(measure)
        return after - before

    def estimate(self, before: Floats, after: Floats) -> Estimate:
        """Returns the change between two sets of means by case."""
        before, after = self.after.cases.by_unit(before, after)
        return paired(after - before, self.level)

    @cached_property
    def change(self) -> Estimate:
        return self.estimate(*self.case_means())

    @property
    def variance(self) -> float:
        differences = self.differences()
        return float(differences.var(ddof=1)) if len(differences) > 1 else 0

    @property
    def shared(self) -> tuple[str, ...]:
        """The ids of the cases that are paired."""
        return self.after.cases.named(~np.isnan(np.add(*self.case_means())))

    def worse(self, measure: Measure = "quality") -> tuple[str, ...]:
        before, after = self.case_means(measure)
        return self.after.cases.named(after < before - ROUNDING)

    def better(self, measure: Measure = "quality") -> tuple[str, ...]:
        return self.reversed().worse(measure)

    @property
    def broken(self) -> tuple[str, ...]:
        """The ids of the cases that fell from mostly passing, or mostly right, to mostly not."""
        (before, after), (passed, passes) = self.case_means(), self.case_means("passed")
        crossed = (before > 0.5) & (after < 0.5) | (passed > 0.5) & (passes < 0.5)
        return self.after.cases.named(crossed & (after < before))

    @property
    def fixed(self) -> tuple[str, ...]:
        return self.reversed().broken

    @property
    def newly_failing(self) -> tuple[str, ...]:
        """The ids of the cases on which the app now crashes, is cut off or times out more often."""
        return self.after.cases.named(self.after.failure_rates > self.before.failure_rates)

    @property
    def fails_more_often(self) -> bool:
        """Whether the cases on which the app now fails significantly outnumber those it mended."""
        rates = self.after.cases.by_unit(self.before.failure_rates, self.after.failure_rates)
        return falls_more_often(np.subtract(*rates), self.level)

    def reversed(self) -> "Comparison":
        return Comparison(self.after, self.before, self.level)

    def falls_on_every_repeat(self, measure: Measure = "quality") -> bool:
        """Returns whether cases fall more steadily than the noise between repeats explains.

        It is a sign test on pairs of trials. A case counts as worse only if it was run again and
        all of its trials agree, while any rise counts as better.
        """
        before, after = self.case_means(measure)
        was, now = self.before.sums(measure), self.after.sums(measure)
        is_steady = was.is_steady & now.is_steady & (now.counts > 1)
        pairs = np.where(is_steady, np.minimum(was.counts, now.counts), 0)
        worse = pairs[after < before - ROUNDING].sum()
        better = pairs[after > before + ROUNDING].clip(1).sum()
        return sign_test(int(worse), int(better)) <= 1 - self.level

    def worst_case(self, doubt_before: bool, doubt_after: bool) -> Estimate:
        """Returns the change if the unscored trials had passed before, or failed after, or both."""
        old, new, (before, after) = self.before, self.after, self.case_means()
        if doubt_before:
            before = per_trial(old.sums().totals + old.attempts - old.sums().counts, old.attempts)
        if doubt_after:
            after = per_trial(new.sums().totals, new.attempts)
        return self.estimate(before, after)

    def lacks(self, measure: Measure) -> bool:
        """Returns whether a trial on either side has an unknown value, such as its price."""
        return any(side.sums(measure).unknown.any() for side in (self.before, self.after))

    def spent(self, resource: Resource) -> list[Floats]:
        """Returns both sides' cost or latency by unit. A new failure never counts as a saving."""
        before, after = self.case_means(resource)
        fails_more = self.after.failure_rates > self.before.failure_rates
        return self.after.cases.by_unit(before, np.where(fails_more, np.fmax(before, after), after))

    def saving(self, resource: Resource) -> Estimate | None:
        """Returns the share of cost or latency saved, or None if any of it is unknown."""
        before, after = self.spent(resource)
        return None if self.lacks(resource) else relative_saving(before, after, self.level)

    def must_pass(self, only_if_passing: bool = False) -> dict[str, bool | None]:
        """Returns whether each such case passed every trial after, or None if that is unknown.

        `only_if_passing` leaves out those that did not always pass before.
        """
        before, after = self.case_means("passed")
        cases = self.after.cases
        wanted = cases.must_pass & (self.after.attempts > 0)
        if only_if_passing:
            wanted &= before == 1
        return {
            cases.ids[index]: None if np.isnan(after[index]) else bool(after[index] == 1)
            for index in wanted.nonzero()[0]
        }
