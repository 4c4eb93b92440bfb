"""How far two sets of yes/no verdicts agree."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from evalclimb.frozen import Frozen
from evalclimb.stats.interval import Estimate

_Z = 1.959964
_DRAWS = 10_000


class Pair(NamedTuple):
    place: str
    """A case id, or a file and row."""
    label: bool
    verdict: bool | None


class Agreement(Frozen):
    """Labels are taken as the truth. A figure that the data cannot give is null."""

    true_positives: int
    false_negatives: int
    false_positives: int
    true_negatives: int
    no_verdict: int
    accuracy: Estimate | None
    true_positive_rate: Estimate | None
    true_negative_rate: Estimate | None
    kappa: Estimate | None
    wrongly_failed: list[str]
    wrongly_passed: list[str]


def agreement(pairs: Iterable[Pair]) -> Agreement:
    pairs = list(pairs)
    cells = Counter((pair.label, pair.verdict) for pair in pairs)
    tp, fn, fp, tn = (cells[label, verdict] for label in (True, False) for verdict in (True, False))
    return Agreement(
        true_positives=tp,
        false_negatives=fn,
        false_positives=fp,
        true_negatives=tn,
        no_verdict=len(pairs) - (tp + fn + fp + tn),
        accuracy=wilson(tp + tn, tp + fn + fp + tn),
        true_positive_rate=wilson(tp, tp + fn),
        true_negative_rate=wilson(tn, tn + fp),
        kappa=kappa(tp, fn, fp, tn),
        wrongly_failed=[pair.place for pair in pairs if pair.label and pair.verdict is False],
        wrongly_passed=[pair.place for pair in pairs if not pair.label and pair.verdict],
    )


def wilson(hits: int, n: int) -> Estimate | None:
    """A proportion with Wilson's 95% score interval."""
    if n == 0:
        return None
    centre = (hits + _Z**2 / 2) / (n + _Z**2)
    half = _Z * math.sqrt(hits * (n - hits) / n + _Z**2 / 4) / (n + _Z**2)
    return Estimate(mean=hits / n, low=max(centre - half, 0), high=min(centre + half, 1), n=n)


def kappa(tp: int, fn: int, fp: int, tn: int) -> Estimate | None:
    """Cohen's kappa; None if both sides gave one and the same verdict throughout.

    The 95% interval is drawn from the four cells' Dirichlet posterior under Jeffreys' prior.
    The usual standard error is zero at perfect agreement, however few the labels.
    """
    n = tp + fn + fp + tn
    if n in (tp, tn):
        return None
    cells = np.array([tp, fn, fp, tn], dtype=float)
    draws = np.random.default_rng(0).dirichlet(cells + 0.5, _DRAWS)
    a, b, c, d = np.vstack([cells, draws]).T
    values = 2 * (a * d - b * c) / ((a + b) * (b + d) + (a + c) * (c + d))
    low, high = np.quantile(values[1:], [0.025, 0.975])
    return Estimate(mean=values[0], low=min(low, values[0]), high=max(high, values[0]), n=n)
