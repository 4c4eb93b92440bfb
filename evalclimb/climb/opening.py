"""The record of each time that a climb uses the sealed cases."""

from collections.abc import Collection

from evalclimb.climb.record import Stop
from evalclimb.climb.sealed import Earlier, Sealed
from evalclimb.frozen import Frozen
from evalclimb.store.runs import load_result
from evalclimb.store.store import Store
from evalclimb.store.table import Table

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
    """Those before this run's own that used most of these cases, finished or not."""
    earlier = []
    for opening in store.read(OPENINGS):
        if opening.run == run:
            break
        if 2 * len(set(opening.cases).intersection(cases)) > len(cases):
            found = load_result(store, opening.run, Sealed, SEALED)
            gain, interval = (found.gain, found.interval) if found else (None, None)
            earlier.append(Earlier(run=opening.run, gain=gain, interval=interval))
    return earlier
