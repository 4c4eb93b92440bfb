"""From all that the sources hold to one case set: a pure function of them and of the store."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from evalclimb.cases.candidate import Candidate
from evalclimb.cases.case import Split, turn_ids
from evalclimb.cases.duplicates import collapse
from evalclimb.cases.groups import form_groups
from evalclimb.cases.selection import select
from evalclimb.cases.similar import Likeness, find_alike
from evalclimb.cases.split import assign_splits
from evalclimb.cases.stored import Placement, StoredCase
from evalclimb.frozen import fingerprint
from evalclimb.spec.cases import BuildSpec


@dataclass(frozen=True)
class Past:
    """What earlier builds and purges have settled."""

    placements: Mapping[str, Placement] = field(default_factory=dict)
    current: Collection[str] = frozenset()
    """The ids in the latest case set."""
    purged: Collection[str] = frozenset()


class Placed(NamedTuple):
    candidate: Candidate
    group: str
    split: Split


@dataclass(frozen=True)
class CaseSet:
    placed: list[Placed]
    """In order of id."""
    duplicates: int
    ambiguous: list[str]
    bridges: list[Candidate]
    over_size: int
    purged: set[str]
    pins_overruled: int

    @cached_property
    def version(self) -> str:
        return fingerprint([f"{case.digest} {group} {split}" for case, group, split in self.placed])

    def cases(self) -> Iterator[StoredCase]:
        for candidate, group, split in self.placed:
            yield candidate.unpacked(StoredCase, group=group, split=split, case_set=self.version)

    def placements(self) -> Iterator[Placement]:
        for case, group, split in self.placed:
            yield Placement(
                case_id=case.id, split=split, group=group, family=case.family, wording=case.wording
            )


def assemble(candidates: Iterable[Candidate], past: Past, spec: BuildSpec, seed: int) -> CaseSet:
    copies: dict[str, list[Candidate]] = defaultdict(list)
    for candidate in candidates:
        copies[candidate.id].append(candidate)
    wordings = {row.case_id: row.wording for row in past.placements.values()}
    wordings |= {case_id: records[0].wording for case_id, records in copies.items()}
    alike = find_alike(wordings) if spec.near_duplicates else Likeness({}, {})

    gone = _barred(copies, alike, past.purged)
    for case_id in gone:
        del copies[case_id]

    groups = form_groups(copies, alike.related, past.placements)
    collapsed = collapse(groups.copies, alike.duplicates, past.current)
    chosen = sorted(select(collapsed.kept, spec.size, past.current, seed), key=lambda c: c.id)

    members = defaultdict(list)
    for candidate, stratum in zip(chosen, _strata(chosen), strict=True):
        members[groups.of_case[candidate.id]].append(stratum)
    splits = assign_splits(members, groups.splits, seed)
    placed = [Placed(c, groups.of_case[c.id], splits[groups.of_case[c.id]]) for c in chosen]
    return CaseSet(
        placed=placed,
        duplicates=collapsed.dropped,
        ambiguous=sorted(set(collapsed.ambiguous) & {candidate.id for candidate in chosen}),
        bridges=groups.bridges,
        over_size=len(collapsed.kept) - len(chosen),
        purged=gone,
        pins_overruled=sum(
            any(record.pinned for record in copies[case.id])
            and all(record.pinned != split for record in copies[case.id])
            for case, _, split in placed
        ),
    )


def _barred(
    copies: Mapping[str, list[Candidate]], alike: Likeness, purged: Collection[str]
) -> set[str]:
    """A purged case's duplicates, and the other turns around it, would bring its text back."""
    if not purged:
        return set()
    clusters = {alike.duplicates.get(case_id, case_id) for case_id in purged}
    return {
        case_id
        for case_id, records in copies.items()
        if alike.duplicates.get(case_id, case_id) in clusters
        or any(not turn_ids(record.case).isdisjoint(purged) for record in records)
    }


def _strata(candidates: list[Candidate]) -> list[Hashable]:
    """The kind, with the answer where answers are labels, or else with the rarest shared tag."""
    answers = Counter(candidate.answer for candidate in candidates)
    tags = Counter(tag for candidate in candidates for tag in candidate.tags)

    def stratum(case: Candidate) -> Hashable:
        if case.answer is not None and answers[case.answer] > 1:
            return case.priority, case.answer
        shared = [(tags[tag], tag) for tag in case.tags if tags[tag] > 1]
        return case.priority, min(shared, default=None)

    return list(map(stratum, candidates))
