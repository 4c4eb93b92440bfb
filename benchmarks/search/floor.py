"""Does the noise floor predict the interval that a comparison really gets?"""

from typing import NamedTuple

import numpy as np

from benchmarks.search.world import BASELINE, Laws, World
from evalclimb.ground.stats import floor
from evalclimb.ground.stats.interval import paired


class FloorCheck(NamedTuple):
    shift: float
    cases: int
    floor: float
    half_width: float


def check_floor(
    laws: Laws, min_gain: float, repeats: int, comparisons: int = 1000, seed: int = 0
) -> FloorCheck:
    """Advises a size from the true `shift` and a measured `within`, then compares at that size."""
    population = World(laws, 200_000, seed)
    before = population.pass_rates(BASELINE)
    after = population.pass_rates(population.patch(BASELINE))
    passes = population.outcomes(BASELINE, 2).sum(0)
    within = floor.within_variance(passes, np.full(len(passes), 2.0)) or 0
    shift = float((after - before).var())
    variance = floor.difference_variance(shift, within, repeats)
    cases = floor.cases_needed(min_gain, variance) or 0
    widths = []
    for _ in range(comparisons):
        drawn = population.luck.integers(population.cases, size=cases)
        old, new = (population.luck.binomial(repeats, rate[drawn]) for rate in (before, after))
        interval = paired((new - old) / repeats)
        widths.append((interval.high - interval.low) / 2)
    return FloorCheck(shift, cases, floor.noise_floor(cases, variance), float(np.mean(widths)))
