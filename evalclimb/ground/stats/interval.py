"""Intervals that keep their coverage on few cases, at a ceiling and under skew."""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from evalclimb.ground.base.frozen import Frozen

Floats = NDArray[np.float64]
ROUNDING = 1e-12


class Estimate(Frozen):
    mean: float
    low: float
    high: float
    n: int
    """Independent units. With none, the interval is the whole range and `mean` means nothing."""

    @property
    def interval(self) -> tuple[float, float]:
        return self.low, self.high


@lru_cache(maxsize=4096)
def t_quantile(probability: float, degrees: int) -> float:
    from scipy.special import stdtrit  # scipy is slow to import, and many commands never need it

    return float(stdtrit(degrees, probability))


def paired(differences: Iterable[float], level: float = 0.95) -> Estimate:
    """The mean of per-unit differences in [-1, 1].

    The t interval (n + 1 degrees of freedom) is taken after appending +1 and -1, so a few
    identical differences never give it zero width.
    """
    return _padded(_array(differences), -1.0, 1.0, level)


def mean_score(values: Iterable[float], level: float = 0.95) -> Estimate:
    """The mean of per-unit scores in [0, 1]; the t interval after appending 0 and 1."""
    return _padded(_array(values), 0.0, 1.0, level)


def unpaired(strata: Sequence[tuple[Floats, Floats]], level: float) -> Estimate:
    """After minus before, with each stratum weighted by its share of `after`.

    Each side of each stratum gets one more pass and one more fail (Agresti and Caffo), scaled
    down so that all strata together add just those. The t quantile has n + 1 degrees of freedom,
    for the n of the smaller side.
    """
    strata = [(before, after) for before, after in strata if len(before) and len(after)]
    if not strata:
        return paired([])
    n_before, n_after = (sum(len(stratum[side]) for stratum in strata) for side in (0, 1))
    mean = centre = variance = 0.0
    for stratum in strata:
        weight = len(stratum[1]) / n_after
        for sign, rates in zip((-1, 1), stratum, strict=True):
            values = np.asarray(rates)
            count = len(values) + 2 * weight
            padded = (values.sum() + weight) / count
            spread = (values @ values + weight) / count - padded**2
            mean += sign * weight * values.mean()
            centre += sign * weight * padded
            variance += weight**2 * spread / max(count - 1, 1)
    half = t_quantile((1 + level) / 2, min(n_before, n_after) + 1) * math.sqrt(variance)
    return Estimate(
        mean=_tidy(mean), low=max(centre - half, -1), high=min(centre + half, 1), n=n_after
    )


def relative_saving(before: Floats, after: Floats, level: float = 0.95) -> Estimate | None:
    """1 - mean(after) / mean(before) for paired costs or times; None if it cannot be told.

    The interval is the delta method's for a ratio, with n - 1 degrees of freedom.
    """
    n = len(before)
    if n < 2 or before.sum() <= 0:
        return None
    ratio = float(after.sum() / before.sum())
    error = float((after - ratio * before).std(ddof=1) / before.mean()) / math.sqrt(n)
    half = t_quantile((1 + level) / 2, n - 1) * error
    saving = _tidy(1 - ratio)
    return Estimate(mean=saving, low=saving - half, high=min(saving + half, 1), n=n)


def falls_more_often(differences: Floats, level: float) -> bool:
    """Returns whether the signs of paired differences are below 0, by a two-sided t test.

    Signs alone are used, so that one large fall cannot widen the interval and hide many small ones.
    """
    signs, n = np.sign(differences.round(9)), len(differences)
    error = signs.std(ddof=1) / math.sqrt(n) if n > 1 else 0
    return bool(n and signs.mean() < -t_quantile((1 + level) / 2, max(n - 1, 1)) * error)


def sign_test(hits: int, misses: int, chance: float = 0.5) -> float:
    """Returns the probability of at least so many hits, if each try is one by `chance`."""
    from scipy.special import bdtrc

    return float(bdtrc(hits - 1, hits + misses, chance)) if hits else 1.0


def _array(values: Iterable[float]) -> Floats:
    return values if isinstance(values, np.ndarray) else np.fromiter(values, np.float64)


def _tidy(value: float) -> float:
    """Thirds that cancel leave 1e-17 behind, which must not count as a change."""
    return 0.0 if abs(value) < ROUNDING else value


def _padded(values: Floats, least: float, most: float, level: float) -> Estimate:
    n = len(values)
    if n == 0:
        return Estimate(mean=0, low=least, high=most, n=0)
    total = float(values.sum())
    centre = (total + least + most) / (n + 2)
    squares = float(values @ values) + least**2 + most**2
    variance = (squares - (n + 2) * centre**2) / (n + 1)
    half = t_quantile((1 + level) / 2, n + 1) * math.sqrt(variance / (n + 2))
    return Estimate(
        mean=_tidy(total / n), low=max(centre - half, least), high=min(centre + half, most), n=n
    )
