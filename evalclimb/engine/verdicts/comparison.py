"""The one comparison of two variants, which every verdict goes through.

A trial that the surroundings lost is left out and counted. One that the app lost is a failure,
unless neither side ever finished its case: leaving those out would let a change drop the cases
that it breaks.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np

from evalclimb.engine.trials.score_table import Mask, Measure, Metric, VariantScores, per_trial
from evalclimb.ground.base.figures import counted, listed, points
from evalclimb.ground.base.frozen import Frozen
from evalclimb.ground.stats.interval import (
    ROUNDING,
    Estimate,
    Floats,
    paired,
    relative_saving,
    t_quantile,
)

Resource = Literal["cost", "latency"]
RESOURCES: tuple[Resource, ...] = ("cost", "latency")


class Objection(Frozen):
    """A reason to hold a change back, whatever its score."""

    kind: Literal[
        "must_pass_failed", "must_pass_unscored", "fell", "rose", "no_verdict", "no_price"
    ]
    guardrail: str = ""
    amount: float = 0
    """How far a guardrail fell, the share by which it may rise, or the trials without a value."""
    cases: tuple[str, ...] = ()

    @property
    def is_unknown(self) -> bool:
        """Whether a result is missing, as opposed to bad."""
        return self.is_mendable or self.kind == "no_price"

    @property
    def is_mendable(self) -> bool:
        """Whether running or grading some trials again could lift it."""
        return self.kind in ("must_pass_unscored", "no_verdict")

    @property
    def sentence(self) -> str:
        clause = str(self)
        return f"{clause[0].upper()}{clause[1:]}."

    def __str__(self) -> str:
        name, cases = self.guardrail, listed(self.cases)
        noun = "case" if len(self.cases) == 1 else "cases"
        match self.kind:
            case "must_pass_failed":
                return f"the must_pass {noun} {cases} failed"
            case "must_pass_unscored":
                return f"the must_pass {noun} {cases} could not be scored"
            case "fell":
                return f"the guardrail {name} moved {points(self.amount)} points"
            case "rose":
                return f"{name} is more than {self.amount:.0%} above the start"
            case "no_verdict":
                trials = counted(int(self.amount), "trial")
                return f"the guardrail {name} gave no verdict on {trials}"
            case "no_price":
                return f"the guardrail on {name} cannot be checked, as the {name} is unknown"


@dataclass(frozen=True)
class Guardrails:
    """What a change must not worsen."""

    graders: tuple[str, ...] = ()
    """These may not fall beyond noise."""
    limits: Mapping[str, float] = field(default_factory=dict)
    """How far a grader may fall, or by what share cost or latency may rise."""


@dataclass(frozen=True)
class Comparison:
    """`after` against `before`, paired by case. Both are laid out on the same cases."""

    before: VariantScores
    after: VariantScores
    level: float = 0.95
    max_unscored: float = 0.1

    @cached_property
    def _answered(self) -> Mask:
        """The cases on which either side has a score."""
        return self.before.sums().counts + self.after.sums().counts > 0

    def case_means(self, measure: Measure = "quality") -> tuple[Floats, Floats]:
        """Returns both sides' means by case. For a score, the app's own failures count as 0."""
        if measure not in ("quality", "passed"):
            return self.before.means(measure), self.after.means(measure)
        before, after = (
            per_trial(side.sums(measure).totals, side.finished * self._answered)
            for side in (self.before, self.after)
        )
        return before, after

    def unit_means(self, measure: Measure = "quality") -> list[Floats]:
        return self.after.cases.by_unit(*self.case_means(measure))

    def means(self, measure: Measure = "quality") -> list[float | None]:
        """Returns the mean before and after, on the cases that have a value on both sides."""
        return [float(side.mean()) if len(side) else None for side in self.unit_means(measure)]

    def differences(self, measure: Measure = "quality") -> Floats:
        before, after = self.unit_means(measure)
        return after - before

    @cached_property
    def change(self) -> Estimate:
        return paired(self.differences(), self.level)

    @property
    def variance(self) -> float:
        differences = self.differences()
        return float(differences.var(ddof=1)) if len(differences) > 1 else 0

    @property
    def shared(self) -> tuple[str, ...]:
        """The ids of the cases that are paired."""
        return self.after.cases.named(~np.isnan(np.add(*self.case_means())))

    @property
    def worse(self) -> tuple[str, ...]:
        before, after = self.case_means()
        return self.after.cases.named(after < before - ROUNDING)

    @property
    def better(self) -> tuple[str, ...]:
        return self.reversed().worse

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
        before, after = (
            per_trial(side.app_failures.astype(float), side.finished)
            for side in (self.before, self.after)
        )
        return self.after.cases.named(after > before)

    def reversed(self) -> "Comparison":
        return Comparison(self.after, self.before, self.level, self.max_unscored)

    def left_out(self, side: VariantScores) -> int:
        """Returns how many of one side's trials count as neither a pass nor a failure."""
        return side.attempted - int(side.finished @ self._answered)

    @property
    def too_many_unscored(self) -> bool:
        """Whether so much is left out that the comparison is inconclusive, whatever its sign."""
        return any(map(self.lacks_scores, (self.before, self.after)))

    def lacks_scores(self, side: VariantScores) -> bool:
        return self.left_out(side) > self.max_unscored * side.attempted + ROUNDING

    def worst_case(self, doubt_before: bool = True) -> Estimate:
        """Returns the change if every trial left out had failed after, and passed before."""
        old, new = self.before, self.after
        before = self.case_means()[0]
        if doubt_before:
            before = per_trial(old.sums().totals + old.attempts - old.finished, old.attempts)
        both_fail = (old.app_failures == old.attempts) & (new.app_failures == new.attempts)
        after = per_trial(new.sums().totals, new.attempts * ~both_fail)
        before, after = new.cases.by_unit(before, after)
        return paired(after - before, self.level)

    def lacks(self, measure: Measure) -> bool:
        """Returns whether a trial on either side has an unknown value, such as its price."""
        return any(side.sums(measure).unknown.any() for side in (self.before, self.after))

    def saving(self, resource: Resource) -> Estimate | None:
        """Returns the share of cost or latency saved, or None if any of it is unknown."""
        if self.lacks(resource):
            return None
        before, after = self.unit_means(resource)
        return relative_saving(before, after, self.level)

    def must_pass(self, only_if_passing: bool = False) -> dict[str, bool | None]:
        """Returns whether each such case passed every trial after, or None if that is unknown.

        `only_if_passing` leaves out those that did not always pass before.
        """
        after = self.after
        wanted = after.cases.must_pass & (after.attempts > 0)
        if only_if_passing:
            wanted &= self.case_means("passed")[0] == 1
        passes = per_trial(after.sums("passed").totals, after.finished)
        return {
            after.cases.ids[index]: None if np.isnan(passes[index]) else bool(passes[index] == 1)
            for index in wanted.nonzero()[0]
        }

    def objections(self, guardrails: Guardrails, only_if_passing: bool = False) -> list[Objection]:
        """Returns all that speaks against the change beside its score, known faults first."""
        found = [*self._must_pass_objections(only_if_passing)]
        for name in dict.fromkeys([*guardrails.limits, *guardrails.graders]):
            limit = guardrails.limits.get(name)
            if name in RESOURCES and limit is not None:
                found += self._resource_objections(name, limit)
            else:
                found += self._grader_objections(name, limit)
        return sorted(found, key=lambda objection: objection.is_unknown)

    def _must_pass_objections(self, only_if_passing: bool) -> Iterator[Objection]:
        results = self.must_pass(only_if_passing).items()
        if failed := tuple(case for case, passed in results if passed is False):
            yield Objection(kind="must_pass_failed", cases=failed)
        if unscored := tuple(case for case, passed in results if passed is None):
            yield Objection(kind="must_pass_unscored", cases=unscored)

    def _resource_objections(self, name: Resource, limit: float) -> Iterator[Objection]:
        before, after = self.unit_means(name)
        if self.lacks(name):
            yield Objection(kind="no_price", guardrail=name)
        elif after.sum() > (1 + limit) * before.sum() + ROUNDING:
            yield Objection(kind="rose", guardrail=name, amount=limit)

    def _grader_objections(self, name: str, limit: float | None) -> Iterator[Objection]:
        """A guardrail must hold also if each verdict that it failed to give was a failure."""
        metric, sums = Metric(name), self.after.sums(Metric(name))
        differences = self.differences(metric)
        asked, missing = sums.counts + sums.unknown, sums.unknown.sum()
        # A verdict that was missing before excuses no failure now.
        was = self.before.sums(metric)
        before = np.where(
            was.counts > 0, self.before.means(metric), np.where(was.unknown, 1, np.nan)
        )
        before, at_worst = self.after.cases.by_unit(before, per_trial(sums.totals, asked))
        if self._fell(differences, limit):
            yield Objection(kind="fell", guardrail=name, amount=differences.mean())
        elif missing > self.max_unscored * asked.sum() or self._fell(at_worst - before, limit):
            yield Objection(kind="no_verdict", guardrail=name, amount=missing or was.unknown.sum())

    def _fell(self, differences: Floats, limit: float | None) -> bool:
        """Without a limit this is a t test: a plain sign would veto half of harmless changes."""
        n = len(differences)
        if limit is None and n > 1:
            limit = t_quantile((1 + self.level) / 2, n - 1) * differences.std(ddof=1) / math.sqrt(n)
        return n > 0 and bool(differences.mean() < -(limit or 0) - ROUNDING)
