"""The record of each time that a climb uses the sealed cases."""

from collections.abc import Collection

from evalclimb.climb.record import Stop
from evalclimb.climb.sealed import Earlier, Sealed
from evalclimb.frozen import Frozen
from evalclimb.store.runs import RUNS, load_result
from evalclimb.store.store import Store
from evalclimb.store.table import Table
from evalclimb.trials.stored import RUN_CASES

SEALED = "sealed"


class Opening(Frozen):
    """Stored before the first sealed call, so that a resume can only fill gaps."""

    run: str
    stop: Stop
    winner: str
    repeats: int
    cases: tuple[str, ...]
    """Empty if nothing was kept: the sealed cases then stay unused."""


OPENINGS = Table("openings", Opening)


def earlier_openings(store: Store, run: str, cases: Collection[str]) -> list[Earlier]:
    """The other climbs, and runs with `--sealed`, that used most of these cases."""
    used: dict[str, Collection[str]] = {row.run: row.cases for row in store.read(OPENINGS)}
    earlier = []
    for other in store.read(RUNS):
        if other.options.get("sealed"):
            used[other.id] = store.arrow(RUN_CASES, other.id, ["case_id"])["case_id"].to_pylist()
        if other.id != run and 2 * len(set(used.get(other.id, ())) & set(cases)) > len(cases):
            found = load_result(store, other.id, Sealed, SEALED)
            gain, interval = (found.gain, found.interval) if found else (None, None)
            earlier.append(Earlier(run=other.id, gain=gain, interval=interval))
    return earlier
