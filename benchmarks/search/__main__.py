"""Prints the tables of docs/benchmarks/search.md.

python -m benchmarks.search [gain] [worlds] [honesty] [floor] [--climbs N] [--laws JSON]

`gain` and `worlds` need `pip install gepa==0.1.4`.
"""

import argparse
import json
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from benchmarks.search.climbs import Outcome, default_stall, evalclimb, plain_loop
from benchmarks.search.floor import check_floor
from benchmarks.search.world import Laws, World

Search = Callable[[World, int, int], Outcome]
Row = list[str]

NULL = {"effects": (0, 0, 0, 0)}
OTHER_WORLDS = {
    "Deterministic app": {"deterministic": True},
    "A patch moves one topic of 8": {"topics": 8},
    "Both, and few quirks": {"deterministic": True, "topics": 8, "quirk_kept": 0.98},
    "Cases alike (difficulty sd 1)": {"difficulty_sd": 1},
    "Small effects (0.2, 0.1, 0, -0.2)": {"effects": (0.2, 0.1, 0, -0.2)},
    "Good patches rare (1 in 20)": {"chances": (0.05, 0.15, 0.4, 0.4)},
}


def changed(laws: Laws, changes: object) -> Laws:
    assert isinstance(changes, dict)
    return replace(laws, **changes)


def simulate(search: Search, laws: Laws, cases: int, calls: int, climbs: int) -> list[Outcome]:
    """Seeds count from 0. The search was tuned on seeds from a million up."""
    return [search(World(laws, cases, seed), calls, seed) for seed in range(climbs)]


def points(values: list[float], digits: int = 1) -> str:
    error = np.std(values, ddof=1) / np.sqrt(len(values))
    return f"{100 * np.mean(values):.{digits}f} ± {100 * error:.{digits}f}"


def gain(laws: Laws, climbs: int = 400) -> Iterator[Row]:
    from benchmarks.search.peer import gepa_defaults

    searches = {
        "evalclimb": evalclimb,
        "evalclimb, default stall": default_stall,
        "GEPA": gepa_defaults,
        "Plain loop": plain_loop,
    }
    yield ["Cases", "Budget", "Search", "True gain", "Reported gain", "Calls spent"]
    for cases, calls in ((300, 3000), (300, 6000), (44, 1500)):
        for name, search in searches.items():
            truth, reported, spent, *_ = zip(
                *simulate(search, laws, cases, calls, climbs), strict=True
            )
            figures = [points(list(truth)), points(list(reported)), f"{np.mean(spent):,.0f}"]
            yield [str(cases), f"{calls:,}", name, *figures]


def worlds(laws: Laws, climbs: int = 100) -> Iterator[Row]:
    from benchmarks.search.peer import gepa_defaults

    yield ["World", "evalclimb, 3,000", "GEPA, 3,000", "evalclimb, 6,000", "GEPA, 6,000"]
    for name, changes in OTHER_WORLDS.items():
        runs = [
            simulate(search, changed(laws, changes), 300, calls, climbs)
            for calls in (3000, 6000)
            for search in (evalclimb, gepa_defaults)
        ]
        yield [name, *(points([outcome.true_gain for outcome in run]) for run in runs)]


def honesty(laws: Laws, climbs: int = 4000) -> Iterator[Row]:
    figures = ["True gain", "Bias", "Covered", "Recommended", "Bias if recommended"]
    yield ["World", "Cases", "Budget", *figures]
    for cases, calls in ((44, 1500), (300, 6000), (1000, 20_000)):
        for name, world in (("Usual", laws), ("Null", changed(laws, NULL))):
            run = simulate(evalclimb, world, cases, calls, climbs)
            chosen = [o.reported_gain - o.true_gain for o in run if o.recommended]
            yield [
                name,
                f"{cases:,}",
                f"{calls:,}",
                points([o.true_gain for o in run]),
                points([o.reported_gain - o.true_gain for o in run], 2),
                f"{np.mean([bool(o.covered) for o in run]):.1%}",
                f"{np.mean([bool(o.recommended) for o in run]):.1%}",
                points(chosen) if len(chosen) > 1 else "",
            ]


def floor(laws: Laws, climbs: int = 1000) -> Iterator[Row]:
    yield ["App", "min_gain", "Repeats", "True shift", "Cases advised", "Floor", "Mean half-width"]
    for deterministic, repeats in ((False, 1), (False, 3), (True, 1)):
        for min_gain in (0.05, 0.1, 0.2):
            world = replace(laws, effects=(0.45,), chances=(1,), deterministic=deterministic)
            found = check_floor(world, min_gain, repeats, climbs)
            app = "Deterministic" if deterministic else "Noisy"
            widths = [f"{100 * width:.2f}" for width in (found.floor, found.half_width)]
            yield [
                app,
                str(min_gain),
                str(repeats),
                f"{found.shift:.3f}",
                str(found.cases),
                *widths,
            ]


def main() -> None:
    tables = {table.__name__: table for table in (gain, worlds, honesty, floor)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(tables))
    parser.add_argument("--climbs", type=int, help="for each figure")
    parser.add_argument("--laws", type=json.loads, default={}, help='as in {"quirk_sd": 1}')
    options = parser.parse_args()
    laws, size = changed(Laws(), options.laws), [options.climbs] if options.climbs else []
    for name in options.tables:
        rows = tables[name](laws, *size)
        header = next(rows)
        print(f"\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
        for row in rows:
            print(f"| {' | '.join(row)} |", flush=True)


main()
