"""The little of a case that choosing and splitting need."""

from dataclasses import dataclass
from typing import Self

from evalclimb.cases.case import KINDS, Case, Split
from evalclimb.cases.gather import Gathered
from evalclimb.cases.packed import pack, unpack
from evalclimb.cases.similar import wording
from evalclimb.frozen import fingerprint


@dataclass(frozen=True, slots=True)
class Candidate:
    id: str
    priority: int
    """Lower wins."""
    answer: str | None
    """The expected answer, without case or spacing."""
    tags: tuple[str, ...]
    must_pass: bool
    family: str
    pinned: Split | None
    wording: str
    digest: str
    """Of the whole case but its place in a file, so that row order decides nothing."""
    packed: bytes

    @classmethod
    def of(cls, gathered: Gathered) -> Self:
        case = gathered.case
        return cls(
            id=case.id,
            priority=KINDS.index(case.kind),
            answer=None if case.expected is None else " ".join(case.expected.casefold().split()),
            tags=case.tags,
            must_pass=case.must_pass,
            family=gathered.family,
            pinned=gathered.pinned,
            wording=wording(case),
            digest=fingerprint(case.model_dump_json(exclude={"source"}, exclude_defaults=True)),
            packed=pack(case),
        )

    @property
    def case(self) -> Case:
        return unpack(self.packed, Case)
