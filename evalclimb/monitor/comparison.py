"""The verdict on two runs."""

from typing import Literal

from evalclimb.errors import InputError
from evalclimb.frozen import Frozen, Result
from evalclimb.monitor.change import change, smallest_drop
from evalclimb.monitor.scorecard import Scorecard

ComparisonVerdict = Literal["regression", "improvement", "no_change", "inconclusive"]


class Difference(Frozen):
    """From one run to another, on the cases that they share."""

    before: str
    after: str
    paired: bool
    cases: int
    before_score: float | None
    after_score: float | None
    change: float | None
    interval: tuple[float, float]
    smallest_drop: float | None
    """It would be seen about half the time. Null if too few cases are shared to see any."""


class Comparison(Difference, Result):
    verdict: ComparisonVerdict
    reason: str
    margin: float | None
    worse: list[str]
    """The ids of the shared cases whose pass rate fell."""
    better: list[str]
    must_pass: dict[str, bool | None]
    """Whether each such case passed every repeat; null if it was not scored."""

    @property
    def exit_code(self) -> int:
        return {"regression": 1, "inconclusive": 3}.get(self.verdict, 0)


def difference(before: Scorecard, after: Scorecard, logged: bool) -> Difference:
    estimate = change(before, after, 0.95, logged)
    shared = after.shared_with(before)
    return Difference(
        before=before.run,
        after=after.run,
        paired=not logged,
        cases=len(after.rates if logged else shared),
        before_score=before.score(before.rates if logged else shared),
        after_score=after.score(after.rates if logged else shared),
        change=estimate.mean if estimate.n else None,
        interval=estimate.interval,
        smallest_drop=smallest_drop(estimate),
    )


def compare_scorecards(
    before: Scorecard,
    after: Scorecard,
    *,
    max_unscored: float,
    margin: float | None = None,
    logged: bool = False,
) -> Comparison:
    require_same_panel(before, after.panel)
    found = difference(before, after, logged)
    shared = after.shared_with(before)
    shortfall = before.shortfall(max_unscored) or after.shortfall(max_unscored)
    verdict, reason = _verdict(found, after, shortfall, margin)
    return Comparison(
        **dict(found),
        verdict=verdict,
        reason=reason,
        margin=margin,
        worse=[id_ for id_ in shared if after.rates[id_] < before.rates[id_]],
        better=[id_ for id_ in shared if after.rates[id_] > before.rates[id_]],
        must_pass=after.must_pass(),
    )


def require_same_panel(before: Scorecard, panel: str) -> None:
    if before.scored and before.panel != panel:
        raise InputError(
            f"{before.run} was graded by other graders, so a difference would mean nothing. "
            f"`evalclimb regrade EVAL {before.run}` grades it with today's."
        )


def check_margin(margin: float | None) -> None:
    if margin is not None and not 0 < margin < 1:
        raise InputError(
            f"margin: {margin} is not valid: give a fraction, such as 0.05 for 5 points."
        )


def _verdict(
    found: Difference, after: Scorecard, shortfall: str | None, margin: float | None
) -> tuple[ComparisonVerdict, str]:
    low, high = found.interval
    if failed := [id_ for id_, passed in after.must_pass().items() if passed is False]:
        return "regression", f"Cases that must pass failed: {', '.join(failed)}."
    if shortfall:
        return "inconclusive", shortfall
    if high < 0:
        return "regression", "The score fell by more than noise explains."
    if unscored := [id_ for id_, passed in after.must_pass().items() if passed is None]:
        return "inconclusive", f"Cases that must pass were not scored: {', '.join(unscored)}."
    if not found.cases:
        return "inconclusive", "The runs share no scored case."
    if margin is not None and low < -margin:
        return "inconclusive", (
            f"A loss of up to {-low * 100:.1f} points is not ruled out, and the margin is "
            f"{margin * 100:.1f}. More cases would tell."
        )
    if low > 0:
        return "improvement", "The score rose by more than noise explains."
    return "no_change", "The difference is within noise."
