"""The change in score from one run to another: paired by case, or between two time windows."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from evalclimb.monitor.scorecard import Scorecard
from evalclimb.stats.interval import Estimate, paired, t_quantile

Stratum = tuple[Sequence[float], Sequence[float]]
"""The units' pass rates before, and after."""

MIX_SIGNIFICANCE = 0.001
"""Strict, because it is tested every night."""
_COMMON = 10


def change(before: Scorecard, after: Scorecard, level: float, logged: bool) -> Estimate:
    """Production never answers the same cases twice, so `logged` runs cannot be paired."""
    if logged:
        if topics_moved(before, after):
            return unpaired(_by_topic(before, after), level)
        return unpaired([(before.units(before.rates), after.units(after.rates))], level)
    differences = {id_: after.rates[id_] - before.rates[id_] for id_ in after.shared_with(before)}
    return paired(after.by_group(differences), level)


def unpaired(strata: Sequence[Stratum], level: float) -> Estimate:
    """After minus before, with each stratum weighted by its share of `after`.

    Each side of each stratum gets one more pass and one more fail (Agresti and Caffo), scaled
    down so that all strata together add just those. The t quantile has n + 1 degrees of freedom,
    for the n of the smaller side.
    """
    strata = [(before, after) for before, after in strata if before and after]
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
    return Estimate(mean=mean, low=max(centre - half, -1), high=min(centre + half, 1), n=n_after)


def smallest_drop(estimate: Estimate) -> float | None:
    """The drop that this comparison would see about half the time; None if it can see none.

    That is the interval's half-width, but never less than the share of cases that must flip in
    an otherwise identical run: two identical runs have a narrow interval, yet one flip is no drop.
    """
    for flips in range(1, estimate.n + 1):
        if paired([-1] * flips + [0] * (estimate.n - flips)).high < 0:
            return max(flips / estimate.n, (estimate.high - estimate.low) / 2)
    return None


def topics_moved(before: Scorecard, after: Scorecard) -> bool:
    """Whether the two windows hold different shares of each topic, by a chi-squared test."""
    from scipy.special import chdtrc

    counts = np.array([[len(old), len(new)] for old, new in _by_topic(before, after)])
    if len(counts) < 2 or not counts.sum(axis=0).all():
        return False
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    statistic = ((counts - expected) ** 2 / expected).sum()
    return bool(chdtrc(len(counts) - 1, statistic) < MIX_SIGNIFICANCE)


def _by_topic(before: Scorecard, after: Scorecard) -> list[Stratum]:
    """A topic is a set of tags; rare ones are pooled.

    Feedback is no topic: worse answers draw worse feedback, and would explain themselves away.
    """
    topics: dict[frozenset[str], tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for side, card in enumerate((before, after)):
        for id_ in card.rates:
            tags = frozenset(tag for tag in card.cases[id_].tags if not tag.startswith("feedback"))
            topics[tags][side].append(id_)
    common = [ids for ids in topics.values() if len(ids[0]) + len(ids[1]) >= _COMMON]
    rare = [ids for ids in topics.values() if len(ids[0]) + len(ids[1]) < _COMMON]
    if rare:
        common.append(([i for old, _ in rare for i in old], [i for _, new in rare for i in new]))
    return [(before.units(old), after.units(new)) for old, new in common]
