"""The noise floor: the half-width that `paired` is expected to give."""

import math
from bisect import bisect_left
from collections.abc import Callable

from evalclimb.ground.stats.interval import ROUNDING, Floats, t_quantile

MOST_CASES = 1_000_000
MOST_REPEATS = 100
_Z_80 = 0.8416  # the normal quantile for 80% power


def within_variance(totals: Floats, scored: Floats, squares: Floats | None = None) -> float | None:
    """Returns the mean sample variance between a case's repeats, or None if no case has two.

    Scores of 0 and 1 are their own squares, so only partial credit needs `squares`.
    """
    repeated = scored >= 2
    if not repeated.any():
        return None
    totals, trials, squares = (
        sums[repeated] for sums in (totals, scored, totals if squares is None else squares)
    )
    within = float(((squares - totals**2 / trials) / (trials - 1)).mean())
    return within if within > ROUNDING else 0.0


def typical_miss(totals: float, scored: float, squares: float) -> float:
    """Returns E[m^2] / E[m] for the credit m that a trial misses: 1 with no partial credit."""
    missed = scored - totals
    return min((scored - 2 * totals + squares) / missed, 1) if missed > ROUNDING else 1


def assumed_shift(gain: float, miss: float = 1) -> float:
    """Returns the variance of the per-case change under a patch that gains this much.

    The patch is taken to fix some of the missed trials in full, and to break nothing.
    """
    return gain * max(miss - gain, 0)


def difference_variance(shift: float, within: float, repeats: float) -> float:
    """Of one case's paired difference. Repeats shrink `within`, but never `shift`."""
    return shift + 2 * within / repeats


def noise_floor(n: int, variance: float, level: float = 0.95) -> float:
    """t(n + 1 degrees) * sqrt(((n - 1) * variance + 2) / ((n + 1) * (n + 2))), at most 1."""
    if n < 1:
        return 1.0
    error = math.sqrt(((n - 1) * variance + 2) / ((n + 1) * (n + 2)))
    return min(t_quantile((1 + level) / 2, n + 1) * error, 1.0)


def cases_needed(target: float, variance: float, level: float = 0.95) -> int | None:
    """The fewest cases whose floor is below `target`."""
    return _fewest(lambda n: noise_floor(n, variance, level) < target, MOST_CASES)


def repeats_needed(
    target: float, n: int, shift: float, within: float, level: float = 0.95
) -> int | None:
    """The fewest repeats whose floor is below `target`; None if repeats alone cannot."""
    return _fewest(
        lambda repeats: noise_floor(n, difference_variance(shift, within, repeats), level) < target,
        MOST_REPEATS,
    )


def smallest_gain(
    n: int, churn: float, within: float, repeats: int, level: float = 0.95, miss: float = 1
) -> float | None:
    """The smallest gain, in whole points, that is above its own floor. `churn` adds to shift."""
    for points in range(1, 100):
        gain = points / 100
        variance = difference_variance(assumed_shift(gain, miss) + churn, within, repeats)
        if noise_floor(n, variance, level) < gain:
            return gain
    return None


def cases_for_margin(margin: float, variance: float, level: float = 0.95) -> int | None:
    """The fewest cases on which an equally good variant shows the margin four times in five."""
    return _fewest(
        lambda n: noise_floor(n, variance, level) + _Z_80 * math.sqrt(variance / n) < margin,
        MOST_CASES,
    )


def _fewest(enough: Callable[[int], bool], most: int) -> int | None:
    found = 1 + bisect_left(range(1, most + 1), True, key=enough)
    return found if found <= most else None
