import numpy as np
import pytest
from scipy.stats import t

from benchmarks.confirm import WORLDS, measure
from evalclimb.engine.dataset.case_sets import latest_cases
from evalclimb.ground.base.case import UNSEALED
from evalclimb.ground.stats.strata import Stratum, stratified
from evalclimb.stages.climb.confirm.sample import draw
from tests.confirm.desk import write_desk
from tests.graders.doubles import built


def test_the_interval_follows_its_formula():
    differences = [1] * 25 + [-1] * 7 + [0] * 8
    share, mean = 0.22, 18 / 40
    variance = share**2 * np.var([*differences, 1, -1], ddof=1) / 42
    variance += (share * mean**2 - (share * mean) ** 2) / 1000

    found = stratified([Stratum(220, 40, 18, 32)], 1000)

    assert found.mean == pytest.approx(share * mean)
    assert found.high - found.mean == pytest.approx(t.ppf(0.975, 41) * variance**0.5)


def test_every_stratum_but_the_equal_one_gets_labels():
    sizes = {"equal": 500, "fixed": 400, "broken": 1, "unequal": 99}
    strata = {f"{name} {n}": name for name, size in sizes.items() for n in range(size)}

    drawn = draw(strata, (), 10, True, np.random.default_rng(0))

    assert len(drawn) == 10 and {strata[name] for name in drawn} == sizes.keys() - {"equal"}


@pytest.mark.parametrize("name", ["Labels, +10, 22% differ", "A gamed judge, no gain"])
def test_the_gain_is_unbiased_and_its_interval_covers(name):
    found = measure(WORLDS[name], 150, np.random.default_rng(0))

    assert abs(found.bias) < 0.012 and found.coverage > 0.9
    assert found.confirmed == pytest.approx(0.92 if WORLDS[name].gain else 0, abs=0.06)


def test_a_build_alone_unseals_nothing_for_good(write_eval):
    built(write_desk(write_eval))
    assert {case.split for case in latest_cases(built(write_desk(write_eval)).history)} == set(
        UNSEALED
    )

    again = latest_cases(built(write_desk(write_eval, proof="sealed")).history)

    assert sum(case.split == "sealed" for case in again) == 11
