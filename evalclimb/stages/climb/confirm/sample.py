"""Sorts inputs into strata, draws those that people label, and weighs their labels.

Code decides only where the labels go. So a judge that is fooled costs precision, and cannot bias
the gain.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np

from evalclimb.engine.trials.score import Score
from evalclimb.engine.trials.score_table import Measure, Metric
from evalclimb.engine.verdicts.comparison import Comparison
from evalclimb.ground.stats.interval import ROUNDING, Estimate, paired
from evalclimb.ground.stats.strata import UNCHANGED_SPREAD, Stratum, allocate, stratified

StratumName = Literal["equal", "fixed", "broken", "unequal"]
"""`fixed` and `broken` go by a judge or by a failure of the app. `unequal` answers are the rest."""
Strata = Mapping[str, StratumName]
"""By input id."""


def delivered(score: Score) -> Score:
    """Returns the score under which any answer passes, for people have yet to say if it is right.

    A comparison of these deals with unscored trials, guardrails and cost as any other does.
    """
    return score._replace(value=1.0, passed=True, fault=None) if score.is_answered else score


def sort_inputs(comparison: Comparison, equal: Collection[str], judges: Sequence[str]) -> Strata:
    """Returns the stratum of each paired input. `equal` names those that got the same answer."""
    measures: list[Measure] = ["quality", *map(Metric, judges)]
    moved = np.zeros(len(comparison.after.cases))
    for before, after in map(comparison.case_means, measures):
        moved += np.nan_to_num(after - before)
    by_id = dict(zip(comparison.after.cases.ids, moved.tolist(), strict=True))

    def stratum(case_id: str) -> StratumName:
        if case_id in equal:
            return "equal"
        if abs(by_id[case_id]) < ROUNDING:
            return "unequal"
        return "fixed" if by_id[case_id] > 0 else "broken"

    return {case_id: stratum(case_id) for case_id in comparison.shared}


def draw(
    strata: Strata, taken: Collection[str], labels: int, judged: bool, rng: np.random.Generator
) -> dict[str, bool]:
    """Returns a random batch in random order, and for each input whether the winner is side A.

    In every stratum the winner is on each side equally often, so a liking for one side cancels.
    """
    members = defaultdict(list)
    for case_id in sorted(strata):
        if strata[case_id] != "equal" and case_id not in taken:
            members[strata[case_id]].append(case_id)
    spreads = [UNCHANGED_SPREAD if judged and name == "unequal" else 1 for name in members]
    counts = allocate([len(ids) for ids in members.values()], spreads, labels)
    drawn = []
    for ids, count in zip(members.values(), counts, strict=True):
        places = enumerate(rng.permutation(len(ids))[:count], int(rng.integers(2)))
        drawn += [(ids[place], turn % 2 == 0) for turn, place in places]
    return dict(drawn[place] for place in rng.permutation(len(drawn)))


@dataclass(frozen=True)
class LabelledComparison(Comparison):
    """A comparison of `delivered` scores whose change in quality comes from people's labels."""

    strata: Strata = field(default_factory=dict)
    labelled: Mapping[str, float] = field(default_factory=dict)
    """By input id: whether the winner is right, less whether the baseline is."""

    @cached_property
    def change(self) -> Estimate:
        sizes = Counter(self.strata.values())
        equal = sizes.pop("equal", 0)
        if len(self.labelled) == sizes.total():  # every difference is known, so none is a sample
            return paired([*self.labelled.values(), *[0.0] * equal], self.level)
        found = defaultdict(list)
        for case_id, difference in self.labelled.items():
            found[self.strata[case_id]].append(difference)
        strata = [
            Stratum(size, len(found[name]), sum(found[name]), sum(d * d for d in found[name]))
            for name, size in sizes.items()
        ]
        return stratified(strata, len(self.strata), self.level)

    def worst_case(self, doubt_before: bool, doubt_after: bool) -> Estimate:
        """Returns the change if the winner had broken every input that is unscored."""
        inputs, found = len(self.after.cases), self.change
        lost = 1 - len(self.shared) / inputs
        mean, low, high = ((1 - lost) * value - lost for value in (found.mean, *found.interval))
        return Estimate(mean=mean, low=low, high=high, n=inputs)
