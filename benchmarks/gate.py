"""How often the CI gate calls an unchanged app a regression, and how often it misses a broken one.

It runs the gate's own decision and rerun on simulated trials. No model is involved.
"""

import argparse
from collections import Counter
from collections.abc import Callable, Iterable

import numpy as np

from evalclimb.engine.trials.score import Score
from evalclimb.engine.trials.trial import TrialKey
from evalclimb.ground.base.case import Case
from evalclimb.stages.monitor.compare import RERUN_REPEATS, compare_with_reruns
from evalclimb.stages.monitor.run_scores import Pairing, RunScores

SIZES = (20, 50, 200)
# Each case's pass rate is drawn from a beta distribution with these parameters.
APPS = {"Steady": (0.15, 0.05), "Noisy": (1.5, 1.0), "Mostly failing": (2.0, 8.0)}


# What a change does to the pass rates of the cases, which are sorted from the easiest.
CHANGES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "none": lambda rates: rates,
    "broken": lambda rates: np.where(np.arange(len(rates)) < len(rates) / 4, 0, rates),
    "random": lambda rates: rates * 0.75,
}


def gate(size: int, app: str, change: str, reruns_both: bool, seed: int) -> str:
    dice, cases = (
        np.random.default_rng(seed),
        {str(n): Case(id=str(n), input="") for n in range(size)},
    )
    old = np.sort(dice.beta(*APPS[app], size))[::-1]
    new = CHANGES[change](old)

    def run(rates: np.ndarray, ids: Iterable[str], repeats: int) -> RunScores:
        keys = [TrialKey("app", id_, repeat) for id_ in ids for repeat in range(repeats)]
        passed = [bool(dice.random() < rates[int(key.case_id)]) for key in keys]
        scores = (Score(k, "answered", float(p), p) for k, p in zip(keys, passed, strict=True))
        return RunScores.of("run", "panel", cases, scores)

    before, after = run(old, cases, 1), run(new, cases, 1)
    reruns: list[tuple[RunScores | None, RunScores]] = []
    while True:
        found, wanted = compare_with_reruns(before, after, reruns, Pairing())
        if not wanted:
            return found.verdict
        earlier = run(old, sorted(wanted), RERUN_REPEATS) if reruns_both else None
        reruns.append((earlier, run(new, sorted(wanted), RERUN_REPEATS)))


def shares(size: int, app: str, change: str, reruns_both: bool, gates: int) -> tuple[float, float]:
    """Returns the shares of the gates that say `regression`, and `inconclusive`."""
    found = Counter(gate(size, app, change, reruns_both, seed) for seed in range(gates))
    return found["regression"] / gates, found["inconclusive"] / gates


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gates", type=int, default=2000)
    gates = parser.parse_args().gates
    print("| App | Cases | Unchanged, against a run | Against a git ref | Broken | At random |")
    print("|---|---|---|---|---|---|")
    for app in APPS:
        for size in SIZES:
            columns = (("none", False), ("none", True), ("broken", False), ("random", False))
            cells = ["{:.1%} + {:.1%}".format(*shares(size, app, *it, gates)) for it in columns]
            print(f"| {app} | {size} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
