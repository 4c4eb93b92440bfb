"""The tables that a build writes. Each case set is a partition of `cases`, named by its version.

Evals may share a store. Each has its own case sets and carries over its own rows, but a purge holds
for them all.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import datetime
from functools import cache
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import JsonValue

from evalclimb.ground.base.batches import batched
from evalclimb.ground.base.case import Case, Split
from evalclimb.ground.base.errors import InputError
from evalclimb.ground.base.frozen import Frozen, now
from evalclimb.ground.store.erasure import PURGED
from evalclimb.ground.store.history import History
from evalclimb.ground.store.store import UNPARTITIONED, Store
from evalclimb.ground.store.table import Table

ROWS_PER_PART = 2000


class Owned(Frozen):
    """A row of one eval, which `append_own` names."""

    name: str = ""
    file: str = ""


OwnedRow = TypeVar("OwnedRow", bound=Owned)


class StoredCase(Case):
    case_set: str


class Manifest(Owned):
    """Written last: a case set without one was never finished."""

    case_set: str
    built_at: datetime
    stamp: str
    """A fingerprint of all that the build depended on."""
    referred: tuple[str, ...]
    """Files that a source's own files pointed to. The stamp covers them too."""
    result: JsonValue
    reader: str
    """A fingerprint of the code that read the sources."""
    reading: str
    """A fingerprint of the eval file's keys that shape a case's text."""
    grading: str
    """A fingerprint of which cases the graders need an expected answer for."""
    proof: str
    """`climb.proof` as it was. Under `confirm`, the case set has no sealed split."""
    rereads: str | None = None
    """The case set that was built from these very sources before an upgrade or a purge."""


class Placement(Owned):
    """A case's place for life, kept after the case has left its source."""

    case_id: str
    split: Split
    group: str
    family: str
    wording: str
    """Lets a later rewording of this case find the same split."""
    context: str


class Replacement(Frozen):
    """Says that a record which once gave the case `was` now gives `case_id`."""

    case_id: str
    was: str


class Arrival(Owned):
    """Says that a build took a case's logged answer from a new record."""

    case_id: str
    at: datetime


class Accumulated(Owned):
    """A case that no file holds: one pulled from a block, or written by a model."""

    case_id: str
    case: Case
    family: str = ""
    pinned: Split | None = None
    supersedes: str | None = None
    """The digest of the earlier row that this is a better redacted copy of."""


class GenerationRequest(Owned):
    """One request for synthetic cases. It is stored so that no later build pays for it again."""

    run: str
    gap: str
    asked: int
    valid: int
    duplicates: int


class CaseDraft(Owned):
    """A label or a scenario that a model gave a case. It is empty if the reply was of no use."""

    case_id: str
    text: str
    is_right: bool = False
    """In a check on a labelled case, the model gave that label."""
    is_doubtful: bool = False


class Flag(Frozen):
    case_id: str
    reason: str
    at: datetime


CASES = Table("cases", Case)
STORED_CASES = Table(CASES.name, StoredCase)
MANIFESTS = Table("case_sets", Manifest)
PLACEMENTS = Table("placements", Placement)
LINEAGE = Table("lineage", Replacement)
ARRIVALS = Table("arrivals", Arrival)
ACCUMULATED = Table("accumulated", Accumulated)
GENERATION_REQUESTS = Table("commissions", GenerationRequest)
CASE_DRAFTS = Table("case_drafts", CaseDraft)
FLAGS = Table("flags", Flag)


def read_own(history: History, table: Table[OwnedRow], partition: str = "") -> Iterator[OwnedRow]:
    """Yields this eval's rows of a table that evals share, oldest first."""
    owns = cache(history.owns)
    return (row for row in history.store.rows(table, partition) if owns(row.name, row.file))


def append_own(
    history: History,
    table: Table[OwnedRow],
    rows: Iterable[OwnedRow],
    partition: str = UNPARTITIONED,
) -> None:
    """Stores rows as this eval's."""
    owner = {"name": history.name, "file": history.path.name}
    for part in batched(rows, ROWS_PER_PART):
        history.store.append(table, (row.model_copy(update=owner) for row in part), partition)


def latest_manifest(history: History) -> Manifest | None:
    manifests = list(read_own(history, MANIFESTS))
    return manifests[-1] if manifests else None


def latest_case_set(history: History) -> str:
    if manifest := latest_manifest(history):
        return manifest.case_set
    raise InputError(
        f"The store at {history.store.url} holds no cases of {history.path.name} yet. "
        "Run `evalclimb build` first."
    )


def is_reread(store: Store, earlier: str, later: str) -> bool:
    """Says whether two case sets differ only because of upgrades and purges."""
    alike = {earlier}
    for row in store.read(MANIFESTS):
        if row.rereads in alike:
            alike.add(row.case_set)
    return later != earlier and later in alike


def latest_cases(history: History) -> Iterator[Case]:
    return load_cases(history.store, latest_case_set(history))


def load_cases(store: Store, case_set: str) -> Iterator[Case]:
    """Yields the cases of one version, in order of id."""
    rows = store.arrow(CASES, case_set)
    # Two builds at once may both write the same rows.
    places = {case_id: at for at, case_id in enumerate(rows["id"].to_pylist())}
    order = [places[case_id] for case_id in sorted(places)]
    return CASES.decode(rows if order == list(range(len(rows))) else rows.take(order))


def case_places(store: Store, case_set: str) -> dict[str, str]:
    """Gives the ids in one version, each with the place that its case was read from."""
    return _pairs(store.arrow(CASES, case_set, ["id", "source"]))


def case_groups(store: Store) -> dict[str, str]:
    """Gives the group of every case that the store has held. A group outlives a change of id."""
    return _pairs(store.arrow(PLACEMENTS, columns=["case_id", "group"]))


def _pairs(rows: Any) -> dict[str, str]:
    return dict(zip(*(column.to_pylist() for column in rows.columns), strict=True))


def replacement_ids(store: Store) -> dict[str, set[str]]:
    """Gives the new ids of each stored case whose text has been read anew."""
    replacements: dict[str, set[str]] = {}
    for row in store.read(LINEAGE):
        replacements.setdefault(row.was, set()).add(row.case_id)
    return replacements


def successors(history: History, case_ids: Iterable[str] | None = None) -> dict[str, str]:
    """Maps the ids that some cases had, before their text was read anew, to their own.

    By default the cases are those of the latest case set.
    """
    if not (replacements := replacement_ids(history.store)):
        return {}
    if case_ids is None:
        latest = latest_manifest(history)
        case_ids = case_places(history.store, latest.case_set) if latest else ()
    present = {case_id: case_id for case_id in case_ids}
    # What was said of a case that has since become several holds for none of them.
    while found := {
        old: known.pop()
        for old, new in replacements.items()
        if old not in present
        and len(known := {present[new_id] for new_id in new & present.keys()}) == 1
    }:
        present |= found
    return {old: new for old, new in present.items() if old != new}


def arrived_between(history: History, start: datetime, end: datetime) -> set[str]:
    """Gives the ids that cases had when a new record answered them."""
    return {row.case_id for row in read_own(history, ARRIVALS) if start < row.at <= end}


def every_case(store: Store, ids: Collection[str] | None = None) -> Iterator[Case]:
    """Yields the cases of every version and eval, or those with these `ids`. Some come twice."""

    def rows(table: Table[Any], key: str) -> Iterator[Any]:
        if ids is None:
            return store.rows(table)
        stored = store.arrow(table)
        return table.decode(stored.filter(pc.is_in(stored[key], pa.array(ids, pa.string()))))

    yield from rows(CASES, "id")
    yield from (row.case for row in rows(ACCUMULATED, "case_id"))


def files_only_of(store: Store, case_ids: Collection[str]) -> set[str]:
    """Gives the hashes of the files that these cases have, and no other case has."""
    theirs = {sha256 for case in every_case(store, case_ids) for sha256 in case.file_hashes}
    for case in every_case(store) if theirs else ():
        if case.id not in case_ids:
            theirs -= case.file_hashes
    return theirs


def purged_ids(store: Store) -> set[str]:
    return {row.id for row in store.read(PURGED)}


def flag_cases(store: Store, reasons: Mapping[str, str]) -> None:
    """Moves cases to the front of every reviewer's queue. `reasons` is by case id."""
    known = {(flag.case_id, flag.reason) for flag in store.read(FLAGS)}
    new = [pair for pair in reasons.items() if pair not in known]
    store.append(FLAGS, [Flag(case_id=case_id, reason=why, at=now()) for case_id, why in new])
