"""How far verdicts, or scores from 0 to 1, agree with yes-or-no labels."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from evalclimb.ground.base.frozen import Frozen
from evalclimb.ground.stats.interval import Estimate

_Z = 1.959964
_DRAWS = 10_000


class Pair(NamedTuple):
    place: str
    """A case id, or a file and row."""
    label: bool
    verdict: float | None
    """A yes or no, or a score from 0 to 1."""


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
    unjudged_failures: int = 0
    """Those of `no_verdict` whose label is no."""
    auc: Estimate | None = None
    """For scores: how often an output labelled yes outscores one labelled no. Chance is 0.5."""
    cut_off: float | None = None
    """For scores: the least that counts as a yes above, chosen to fit these labels best."""


def agreement(pairs: Iterable[Pair]) -> Agreement:
    pairs = list(pairs)
    good, bad = (
        [pair.verdict for pair in pairs if pair.label == label and pair.verdict is not None]
        for label in (True, False)
    )
    is_graded = any(0 < score < 1 for score in (*good, *bad))
    cut_off = _best_cut_off(good, bad) if is_graded else 1
    pairs = [p if p.verdict is None else p._replace(verdict=p.verdict >= cut_off) for p in pairs]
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
        unjudged_failures=cells[False, None],
        auc=auc(good, bad) if is_graded else None,
        cut_off=cut_off if is_graded else None,
    )


def _best_cut_off(good: Sequence[float], bad: Sequence[float]) -> float:
    """Returns the score with the best sum of the two rates, or a half if one label is absent."""
    if not good or not bad:
        return 0.5
    cuts = np.unique([*good, *bad])
    bad_below, good_below = (np.searchsorted(np.sort(s), cuts) / len(s) for s in (bad, good))
    return float(cuts[np.argmax(bad_below - good_below)])


def auc(good: Sequence[float], bad: Sequence[float]) -> Estimate | None:
    """Returns the area under the ROC curve: the share of pairs in which the good one scores more.

    A tie counts a half. The 95% interval is Wilson's on the smaller class, which is conservative,
    since the variance of an AUC of A is at most A(1 - A) over that class's size.
    """
    if not good or not bad:
        return None
    ordered = np.sort(bad)
    below = np.searchsorted(ordered, good, "left") + np.searchsorted(ordered, good, "right")
    fewer = min(len(good), len(bad))
    return wilson(float(below.mean()) / (2 * len(bad)) * fewer, fewer)


def wilson(hits: float, n: int) -> Estimate | None:
    """Returns a proportion with Wilson's 95% score interval."""
    if n == 0:
        return None
    centre = (hits + _Z**2 / 2) / (n + _Z**2)
    half = _Z * math.sqrt(hits * (n - hits) / n + _Z**2 / 4) / (n + _Z**2)
    return Estimate(mean=hits / n, low=max(centre - half, 0), high=min(centre + half, 1), n=n)


def kappa(tp: int, fn: int, fp: int, tn: int) -> Estimate | None:
    """Returns Cohen's kappa, or None if both sides gave one and the same verdict throughout.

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
