"""A gain or a rate measured on a stratified sample: its interval, and where labels should go."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from evalclimb.ground.stats.interval import Estimate, mean_score, t_quantile

FEW_LABELS = 20
UNCHANGED_SPREAD = 0.4
"""How widely differences are taken to vary where a judge sees none, beside where it sees one."""
_MOST_UNLABELLED = 0.05
"""The share of outputs that may lie in a stratum with no label. The interval spans all of it."""
_JUDGE_IS_RIGHT, _JUDGE_MISSES = 0.8, 0.1


class Stratum(NamedTuple):
    """The inputs of one stratum, and the sums of the differences labelled among them."""

    size: float
    labels: int
    total: float
    squares: float


def stratified(
    strata: Sequence[Stratum], inputs: int, level: float = 0.95, least: float = -1
) -> Estimate:
    """Returns the mean over all inputs of a value from `least` to 1. Those in no stratum have 0.

    With shares w, and n labels of mean m, the gain is the sum of w * m. Its variance is the
    sum of w^2 * s^2 / (n + 2), where s^2 is taken after appending 1 and `least`, plus
    (sum of w * m^2 - gain^2) / inputs for the shares. The t quantile has one more degree of freedom
    than there are labels. On few labels the interval is centred on the padded means.
    """
    gain = padded_gain = variance = between = 0.0
    for size, n, total, squares in strata:
        share, mean, padded = size / inputs, total / max(n, 1), (total + 1 + least) / (n + 2)
        spread = (squares + 1 + least**2 - (n + 2) * padded**2) / (n + 1)
        gain += share * mean
        padded_gain += share * padded
        variance += share**2 * spread / (n + 2) if n else share**2
        between += share * mean**2
    labels = sum(stratum.labels for stratum in strata)
    error = math.sqrt(variance + max(between - gain**2, 0) / inputs)
    half = t_quantile((1 + level) / 2, labels + 1) * error
    centre = padded_gain if labels < FEW_LABELS else gain
    return Estimate(mean=gain, low=max(centre - half, least), high=min(centre + half, 1), n=inputs)


class Verdicts(NamedTuple):
    """What the graders said of an output: on one criterion, and all of them together."""

    met: bool
    passed: bool


def corrected_rate(
    sizes: Mapping[Verdicts, float], labelled: Sequence[tuple[Verdicts, bool]], outputs: int
) -> Estimate | None:
    """Returns the share of outputs that people would say meet a criterion, if the labels can tell.

    The verdicts are the strata, so labels that were chosen by either verdict bias nothing. Where
    that would leave a stratum with no label, the criterion's verdict is used alone.
    """
    is_fine = {kind for kind in sizes if sizes[kind]} <= {kind for kind, _ in labelled}
    width = len(Verdicts._fields) if is_fine else 1
    merged: dict[tuple[bool, ...], float] = defaultdict(float)
    for kind, size in sizes.items():
        merged[kind[:width]] += size
    counts = Counter((kind[:width], met) for kind, met in labelled)
    strata = []
    for name, size in merged.items():
        met = counts[name, True]
        strata += [Stratum(size, met + counts[name, False], met, met)] if size else []
    unlabelled = sum(stratum.size for stratum in strata if not stratum.labels)
    if not strata or unlabelled > _MOST_UNLABELLED * outputs:
        return None
    found = stratified(strata, outputs, least=0)
    # Few outputs may all fall in one stratum, which is no reason to be sure of the next one.
    unsure = mean_score([found.mean] * outputs)
    return found.model_copy(
        update={"low": min(found.low, unsure.low), "high": max(found.high, unsure.high)}
    )


def allocate(sizes: Sequence[int], spreads: Sequence[float], labels: int) -> list[int]:
    """Shares labels among strata: one for each, and then each where it lowers the variance most."""
    counts = [0] * len(sizes)

    def worth(at: int) -> tuple[bool, float]:
        n = counts[at]
        return n == 0, (sizes[at] * spreads[at]) ** 2 / ((n + 1) * (n + 2))

    for _ in range(min(labels, sum(sizes))):
        counts[max((at for at, size in enumerate(sizes) if counts[at] < size), key=worth)] += 1
    return counts


def stratified_floor(
    gain: float, differing: float, inputs: int, labels: int, judged: bool, level: float = 0.95
) -> float:
    """Returns the half-width to expect if this share of the inputs is fixed or broken.

    Without a judge, all other answers are taken to be equal. With one, all answers are taken to
    differ, and the judge to be right about four changes in five and to miss one in ten inputs.
    """
    differing = min(max(differing, gain, 1 / inputs), 1)
    # Each stratum's share, its spread, and the mean and mean square of its differences.
    expected = [(differing, 1.0, gain / differing, 1.0)]
    if judged:
        right = _JUDGE_IS_RIGHT
        expected = [
            ((differing + gain) / 2, 1, right, right),
            ((differing - gain) / 2, 1, -right, right),
            (1 - differing, UNCHANGED_SPREAD, 0, _JUDGE_MISSES),
        ]
    sizes = [round(share * inputs) for share, *_ in expected]
    counts = allocate(sizes, [spread for _, spread, *_ in expected], labels)
    strata = [
        Stratum(size, n, n * mean, n * square)
        for size, n, (*_, mean, square) in zip(sizes, counts, expected, strict=True)
    ]
    found = stratified(strata, inputs, level)
    return found.mean - found.low
