"""What one case costs and takes, as the top of a page shows it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from evalclimb.engine.trials.score_table import Measure
from evalclimb.ground.base.figures import UNKNOWN, dollars
from evalclimb.presentation.report.records import Side, compare


class CaseOutlay(NamedTuple):
    """The app's mean for one trial of one case. Judge and proposer are left out."""

    measure: Measure
    means: list[float | None]
    """One for each side."""

    @property
    def change(self) -> float | None:
        before, after = self.means[0], self.means[-1]
        return after / before - 1 if len(self.means) > 1 and before and after is not None else None


def outlays(sides: Sequence[Side]) -> list[CaseOutlay]:
    """Cost always; tokens where they stand in for a cost that is zero or unknown; and latency."""
    comparison = compare(sides)

    def outlay(measure: Measure) -> CaseOutlay:
        if comparison.lacks(measure):
            return CaseOutlay(measure, [None] * len(sides))
        return CaseOutlay(measure, comparison.means(measure)[-len(sides) :])

    cost, tokens, latency = outlay("cost"), outlay("tokens"), outlay("latency")
    stand_in = [tokens] if any(tokens.means) and not any(cost.means) else []
    spec = sides[-1].records.run.spec
    # A local model's latency is mostly the wait for the trials ahead.
    queues = spec.app.is_local and spec.climb.objective != "latency"
    is_timed = any(latency.means) and not spec.app.logged and not queues
    return [cost, *stand_in, *([latency] if is_timed else [])]


def amount(value: float | None, measure: Measure) -> str:
    if value is None:
        return UNKNOWN
    if measure == "cost" and 0 < value < 1:  # a third digit, so that a small change shows
        return f"${value:.{2 - math.floor(math.log10(value))}f}"
    if measure == "cost":
        return dollars(value)
    if measure == "latency":
        return f"{value:,.2f} s" if value >= 0.1 else f"{value:.3f} s"
    return f"{value:,.0f}"
