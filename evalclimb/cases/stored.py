"""The tables that a build writes. Each case set is a partition of `cases`, named by its version."""

from collections.abc import Iterator
from datetime import datetime

from pydantic import JsonValue

from evalclimb.cases.case import Case, Split
from evalclimb.errors import InputError
from evalclimb.frozen import Frozen
from evalclimb.store.store import Store
from evalclimb.store.table import Table


class StoredCase(Case):
    case_set: str


class Manifest(Frozen):
    """Written last: a case set without one was never finished."""

    case_set: str
    built_at: datetime
    stamp: str
    """A fingerprint of all that the build depended on."""
    referred: tuple[str, ...]
    """Files that a source's own files pointed to. The stamp covers them too."""
    result: JsonValue


class Placement(Frozen):
    """A case's place for life, kept after the case has left its source."""

    case_id: str
    split: Split
    group: str
    family: str
    wording: str
    """Lets a later rewording of this case find the same split."""


class Accumulated(Frozen):
    """A case that no file holds: one pulled from a block, or written by a model."""

    case_id: str
    case: Case
    family: str = ""
    pinned: Split | None = None


class Commission(Frozen):
    """One request for synthetic cases. It is stored so that no later build pays for it again."""

    run: str
    gap: str
    asked: int
    valid: int
    duplicates: int


class Purged(Frozen):
    id: str
    purged_at: datetime


CASES = Table("cases", Case)
STORED_CASES = Table(CASES.name, StoredCase)
MANIFESTS = Table("case_sets", Manifest)
PLACEMENTS = Table("placements", Placement)
ACCUMULATED = Table("accumulated", Accumulated)
COMMISSIONS = Table("commissions", Commission)
PURGED = Table("purged", Purged)


def latest_manifest(store: Store) -> Manifest | None:
    return next(reversed(store.read(MANIFESTS)), None)


def latest_case_set(store: Store) -> str:
    if manifest := latest_manifest(store):
        return manifest.case_set
    raise InputError(f"The store at {store.url} holds no cases yet. Run `evalclimb build` first.")


def load_cases(store: Store, case_set: str | None = None) -> Iterator[Case]:
    """The cases of one version, by default the latest, in order of id."""
    rows = store.arrow(CASES, case_set or latest_case_set(store))
    # Two builds at once may both write the same rows.
    places = {case_id: at for at, case_id in enumerate(rows["id"].to_pylist())}
    order = [places[case_id] for case_id in sorted(places)]
    return CASES.decode(rows if order == list(range(len(rows))) else rows.take(order))


def case_ids(store: Store, case_set: str = "") -> set[str]:
    """The ids in one version, or in any."""
    return set(store.arrow(CASES, case_set, ["id"])["id"].to_pylist())


def load_placements(store: Store) -> dict[str, Placement]:
    return {row.case_id: row for row in reversed(store.read(PLACEMENTS))}


def purged_ids(store: Store) -> set[str]:
    return {row.id for row in store.read(PURGED)}
