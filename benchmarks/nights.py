"""How often the nightly verdict alarms, in simulated months with known truth.

python -m benchmarks.nights [--months 1000]
"""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from itertools import count

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.special import expit

from evalclimb.engine.trials.score_table import CaseFacts, CaseIndex, VariantScores
from evalclimb.ground.base.case import Case
from evalclimb.stages.monitor.night import Watch
from evalclimb.stages.monitor.run_scores import Pairing, RunScores

NIGHTS = 30
SKILL, DIFFICULTY_SD, QUIRK_SD, QUIRK_KEPT = 0.9, 2.5, 0.6, 0.7

Floats = NDArray[np.float64]


class Month:
    """A trial passes with probability sigmoid(skill - the case's difficulty + the app's quirk).

    With `logged`, every run meets new cases.
    """

    def __init__(self, seed: int, cases: dict[str, Case], logged: bool = False) -> None:
        self.random = np.random.default_rng(seed)
        self.cases, self.logged = cases, logged
        self.difficulty = self.random.normal(0, DIFFICULTY_SD, len(cases))
        self.quirk = self.random.normal(0, QUIRK_SD, len(cases))
        self.skill = SKILL
        self.runs = count()
        self.reruns = 0
        self.watch = Watch(None, None, Pairing(logged=logged))

    def drop(self, points: float) -> None:
        """Changes the app so that its pass rate over all possible cases falls by `points`."""
        wanted = _pass_rate(self.skill) - points / 100
        self.skill = brentq(lambda skill: _pass_rate(skill) - wanted, -10, 10)
        fresh = self.random.normal(0, QUIRK_SD * (1 - QUIRK_KEPT**2) ** 0.5, len(self.cases))
        self.quirk = QUIRK_KEPT * self.quirk + fresh

    def run(self, ids: list[str]) -> RunScores:
        n = len(ids)
        difficulty = self.random.normal(0, DIFFICULTY_SD, n) if self.logged else self.difficulty
        passed = self.random.random(n) < expit(self.skill - difficulty + self.quirk[:n])
        scores = VariantScores(_index(tuple(ids)))
        scores.attempts += 1
        sums = scores.sums()
        sums.totals[:], sums.squares[:], sums.counts[:] = passed, passed, 1
        return RunScores(str(next(self.runs)), "panel", self.cases, scores)

    def night(self) -> bool:
        """Follows the nightly flow, and says whether the night alarmed."""
        ids = list(self.cases)
        half = len(ids) // 2
        first_ids, rerun_ids = (ids[:half], ids[half:]) if self.logged else (ids, ids)
        first = self.run(first_ids)
        rerun = self.run(rerun_ids) if self.watch.wants_rerun(first) else None
        self.reruns += bool(rerun and self.watch.baseline)
        if not self.watch.decide(first, rerun)[1].passed:
            return True
        card = first.pooled(rerun) if rerun else first
        watch = self.watch
        self.watch = (
            replace(watch, last_good=card) if watch.baseline else replace(watch, baseline=card)
        )
        return False


@cache
def _index(ids: tuple[str, ...]) -> CaseIndex:
    return CaseIndex(map(CaseFacts, ids))


def months(total: int, size: int, logged: bool = False) -> Iterator[Month]:
    """Each starts with the night that is pinned as its baseline."""
    cases = {str(n): Case(id=str(n), input="") for n in range(size * (2 if logged else 1))}
    for seed in range(total):
        month = Month(seed, cases, logged)
        month.night()
        yield month


def unchanged(month: Month) -> float:
    return sum(month.night() for _ in range(NIGHTS)) / NIGHTS


def sudden_drop(month: Month) -> float:
    for _ in range(2):
        month.night()
    month.drop(10)
    return month.night()


def slow_decline(month: Month) -> float:
    """Half a point a night, which no two neighbouring nights could show."""
    for _ in range(NIGHTS):
        wanted = _pass_rate(month.skill) - 0.005
        month.skill = brentq(lambda skill, to: _pass_rate(skill) - to, -10, 10, args=(wanted,))
        if month.night():
            return True
    return False


def share(scenario: Callable[[Month], float], simulated: Iterator[Month]) -> float:
    return float(np.mean([scenario(month) for month in simulated]))


_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(60)


def _pass_rate(skill: float) -> float:
    spread = np.hypot(DIFFICULTY_SD, QUIRK_SD)
    return float(_WEIGHTS @ expit(skill + spread * _NODES) / _WEIGHTS.sum())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--months", type=int, default=1000)
    total = parser.parse_args().months
    print("| Cases a night | False alarms | Reruns | 10-point drop caught | Slow decline caught |")
    print("|---|---|---|---|---|")
    for size, logged in ((300, False), (225, False), (500, True)):
        alarms = reruns = 0.0
        for month in months(total, size, logged):
            alarms += unchanged(month) / total
            reruns += month.reruns / NIGHTS / total
        caught = [share(way, months(total, size, logged)) for way in (sudden_drop, slow_decline)]
        print(
            f"| {size}{', logged' if logged else ''} | {alarms:.2%} | {reruns:.1%} "
            f"| {caught[0]:.1%} | {caught[1]:.1%} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
