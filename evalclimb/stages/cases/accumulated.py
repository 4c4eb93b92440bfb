"""The cases that no file holds: those pulled from a block, confirmed, or written by a model."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from evalclimb.engine.dataset.case_sets import (
    ACCUMULATED,
    LINEAGE,
    Accumulated,
    Replacement,
    append_own,
    read_own,
)
from evalclimb.ground.base.frozen import fingerprint
from evalclimb.ground.formats.files import File
from evalclimb.ground.spec.cases import SourceSpec
from evalclimb.ground.store.history import History
from evalclimb.stages.cases.sources import Candidate, Gatherer

CONFIRMED = "confirmed"
"""The partition of the inputs that people labelled for a confirmation."""
PULLED = "block:"
"""Starts the name of each file that a block delivers."""


def partition_of(source: SourceSpec) -> str:
    return f"block-{fingerprint(source)}"


def pulled_files(source: SourceSpec, paths: Sequence[str]) -> list[File]:
    return [File(path, f"{PULLED}{source.block}/{Path(path).name}") for path in paths]


def load_accumulated(history: History, partition: str) -> list[Candidate]:
    """Returns the cases in the order in which they came."""
    return [versions[-1] for versions in load_versions(history, partition)]


def load_versions(history: History, partition: str) -> list[list[Candidate]]:
    """Returns each case as it came, followed by any better redacted copies of it."""
    cases, newer = [], {}
    for row in read_own(history, ACCUMULATED, partition):
        candidate = Candidate.of(row.case, row.family, row.pinned)
        if row.supersedes:
            newer[row.supersedes] = candidate
        else:
            cases.append([candidate])
    for versions in cases:
        while better := newer.get(versions[-1].digest):
            versions.append(better._replace(family=versions[0].family))
    return cases


def accumulate(history: History, partition: str, cases: Iterable[Candidate]) -> None:
    append_own(history, ACCUMULATED, map(_row, cases), partition)


def redact_again(history: History, source: SourceSpec, gatherer: Gatherer) -> None:
    """Stores a new copy of each pulled case in which today's redaction finds more."""
    redactor, rows, replacements = gatherer.new_redactor(), {}, set()
    for old in load_accumulated(history, partition_of(source)):
        stored = old.case
        if source.redacts() and (case := redactor.case(stored)) != stored:
            case = case.model_copy(update={"id": case.content_id(gatherer.plays_scenarios)})
            rows[old.digest] = _row(Candidate.of(case, old.family, old.pinned), old.digest)
            replacements.add(Replacement(case_id=case.id, was=old.id))
    history.store.append(LINEAGE, [row for row in replacements if row.case_id != row.was])
    append_own(history, ACCUMULATED, rows.values(), partition_of(source))


def _row(case: Candidate, supersedes: str | None = None) -> Accumulated:
    return Accumulated(
        case_id=case.id,
        case=case.case,
        family=case.family,
        pinned=case.pinned,
        supersedes=supersedes,
    )
