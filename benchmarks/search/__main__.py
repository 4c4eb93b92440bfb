"""Prints the tables of docs/benchmarks/search.md.

python -m benchmarks.search [TABLE ...] [--climbs N] [--laws JSON]

The tables are `gain`, `few`, `worlds`, `large`, `honesty` and `floor`. The first three need
`pip install gepa==0.1.4`.
"""

import argparse
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from benchmarks.search.climbs import Outcome, evalclimb, plain_loop, rotating
from benchmarks.search.floor import check_floor
from benchmarks.search.world import Laws, World

Search = Callable[[World, int, int], Outcome]
Row = list[str]

HONESTY_WORLDS = {
    "Usual": {},
    "Null": {"effects": (0, 0, 0, 0)},
    "Patches also crash": {"crash_chance": 0.5, "crash_share": 0.05},
}
OTHER_WORLDS = {
    "Deterministic app": {"deterministic": True},
    "A patch moves one topic of 8": {"topics": 8},
    "Larger quirks (sd 1.2)": {"quirk_sd": 1.2},
    "Drafts never merge": {"clash_chance": 1},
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


def _beside_gepa(
    searches: Mapping[str, Search], laws: Laws, cases: int, budgets: list[int], climbs: int
) -> Iterator[Row]:
    from benchmarks.search.peer import gepa_defaults

    yield ["Budget", "Search", "True gain", "Reported gain", "Calls", "Drafts", "Recommended"]
    for calls in budgets:
        for name, search in {**searches, "GEPA": gepa_defaults}.items():
            run = simulate(search, laws, cases, calls, climbs)
            truth, reported, *spent, _, chosen = map(list, zip(*run, strict=True))
            figures = [points(truth), points(reported), *(f"{np.mean(n):,.0f}" for n in spent)]
            yield [f"{calls:,}", name, *figures, "" if None in chosen else f"{np.mean(chosen):.0%}"]


def gain(laws: Laws, climbs: int = 150) -> Iterator[Row]:
    searches = {"evalclimb": evalclimb, "Plain loop": plain_loop}
    return _beside_gepa(searches, laws, 300, [3000, 6000], climbs)


def few(laws: Laws, climbs: int = 300) -> Iterator[Row]:
    searches = {"`proof: confirm`": rotating, "`proof: sealed`, forced": evalclimb}
    return _beside_gepa(searches, laws, 44, [1500], climbs)


def worlds(laws: Laws, climbs: int = 100) -> Iterator[Row]:
    from benchmarks.search.peer import gepa_defaults

    yield ["World", "Budget", "evalclimb", "GEPA", "Ratio"]
    for calls in (3000, 6000):
        for name, changes in OTHER_WORLDS.items():
            ours, theirs = (
                [o.true_gain for o in simulate(search, changed(laws, changes), 300, calls, climbs)]
                for search in (evalclimb, gepa_defaults)
            )
            ratio = f"{np.mean(ours) / np.mean(theirs):.2f}"
            yield [name, f"{calls:,}", points(ours), points(theirs), ratio]


def large(laws: Laws, climbs: int = 300) -> Iterator[Row]:
    """A weak start, where a good patch gains 50 points, with 210 cases and 350 calls."""
    yield ["App", "Good drafts", "True gain", "Calls", "Recommended"]
    for deterministic in (False, True):
        for good in (0.5, 0.25):
            chances = (good, *(share * (1 - good) for share in (0.25, 0.375, 0.375)))
            world = replace(laws, skill=-2.2, effects=(4.1, *laws.effects[1:]), chances=chances)
            run = simulate(evalclimb, replace(world, deterministic=deterministic), 210, 350, climbs)
            yield [
                "Deterministic" if deterministic else "Noisy",
                f"{good:.0%}",
                points([o.true_gain for o in run]),
                f"{np.mean([o.calls for o in run]):.0f}",
                f"{np.mean([bool(o.recommended) for o in run]):.0%}",
            ]


def honesty(laws: Laws, climbs: int = 2000) -> Iterator[Row]:
    yield ["World", "True gain", "Bias", "Covered", "Recommended", "Bias if recommended"]
    for name, changes in HONESTY_WORLDS.items():
        run = simulate(evalclimb, changed(laws, changes), 300, 3000, climbs)
        chosen = [o.reported_gain - o.true_gain for o in run if o.recommended]
        yield [
            name,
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
    tables = {table.__name__: table for table in (gain, few, worlds, large, honesty, floor)}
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
