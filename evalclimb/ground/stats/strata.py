"""A gain measured on a stratified sample: its interval, where labels go, and what they can show."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from evalclimb.ground.stats.interval import Estimate, t_quantile

FEW_LABELS = 20
UNCHANGED_SPREAD = 0.4
"""How widely differences are taken to vary where a judge sees none, beside where it sees one."""
_JUDGE_IS_RIGHT, _JUDGE_MISSES = 0.8, 0.1


class Stratum(NamedTuple):
    """The inputs of one stratum, and the sums of the differences labelled among them."""

    size: float
    labels: int
    total: float
    squares: float


def stratified(strata: Sequence[Stratum], inputs: int, level: float = 0.95) -> Estimate:
    """Returns the mean difference over all inputs. Those in no stratum differ by 0.

    With shares w, and n differences of mean m, the gain is the sum of w * m. Its variance is the
    sum of w^2 * s^2 / (n + 2), where s^2 is taken after appending +1 and -1, plus
    (sum of w * m^2 - gain^2) / inputs for the shares. The t quantile has one more degree of freedom
    than there are labels. On few labels the interval is centred on the padded means.
    """
    gain = padded_gain = variance = between = 0.0
    for size, n, total, squares in strata:
        share, mean, padded = size / inputs, total / max(n, 1), total / (n + 2)
        spread = (squares + 2 - (n + 2) * padded**2) / (n + 1)
        gain += share * mean
        padded_gain += share * padded
        variance += share**2 * spread / (n + 2) if n else share**2
        between += share * mean**2
    labels = sum(stratum.labels for stratum in strata)
    error = math.sqrt(variance + max(between - gain**2, 0) / inputs)
    half = t_quantile((1 + level) / 2, labels + 1) * error
    centre = padded_gain if labels < FEW_LABELS else gain
    return Estimate(mean=gain, low=max(centre - half, -1), high=min(centre + half, 1), n=inputs)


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
