"""Collapses duplicates, meets the size and splits: a pure function of sources and store."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from evalclimb.engine.dataset.case_sets import Placement, StoredCase
from evalclimb.engine.dataset.shared_wordings import SharedWordings
from evalclimb.ground.base.case import Split
from evalclimb.ground.base.frozen import fingerprint
from evalclimb.ground.spec.cases import BuildSpec
from evalclimb.ground.spec.graders import BaseGraderSpec, gradable_without_answer
from evalclimb.stages.cases.duplicates import collapse
from evalclimb.stages.cases.past import (
    Past,
    barred_copies,
    compare_with_past,
    inherited_places,
    placement_of,
    repeated_places,
)
from evalclimb.stages.cases.selection import select
from evalclimb.stages.cases.sources import Candidate
from evalclimb.stages.cases.splits import (
    SHARES,
    UNSEALED_SHARES,
    Groups,
    assign_splits,
    form_groups,
    join_wordings,
)
from evalclimb.stages.cases.wordings import find_templates

MOST_SHARED = 0.1
"""If a larger part of the cases share wordings across groups, every result says so."""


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
    shared_wordings: SharedWordings | None

    @cached_property
    def version(self) -> str:
        return fingerprint([f"{case.digest} {group} {split}" for case, group, split in self.placed])

    def cases(self) -> Iterator[StoredCase]:
        for candidate, group, split in self.placed:
            yield candidate.unpacked(StoredCase, group=group, split=split, case_set=self.version)

    def placements(self) -> Iterator[Placement]:
        return (placement_of(*placed) for placed in self.placed)


def assemble(
    candidates: Iterable[Candidate],
    past: Past,
    spec: BuildSpec,
    seed: int,
    graders: Sequence[BaseGraderSpec] = (),
) -> CaseSet:
    """Gives the case set. `graders` tell which cases cannot be graded for want of an answer."""
    copies, alike = compare_with_past(candidates, past, spec)
    gone = barred_copies(copies, alike, past)
    for case_id in gone:
        del copies[case_id]

    stored = {**past.placements, **inherited_places(copies, past)}
    groups = form_groups(
        copies, alike.related, stored, repeated_places(copies, stored, past.elsewhere)
    )
    current = {
        *past.current,
        *(new for old in past.current for new in past.replacement_ids.get(old, ())),
    }
    collapsed = collapse(groups.copies, alike.copies, current)
    unlabelled = {
        case.id
        for case in collapsed.kept
        if case.answer is None
        if spec.suggest_labels or not gradable_without_answer(graders, case.tags)
    }
    chosen = select([c for c in collapsed.kept if c.id not in unlabelled], spec.size, current, seed)
    room = spec.size and spec.size - len(chosen)
    chosen += select([c for c in collapsed.kept if c.id in unlabelled], room, current, seed)
    by_id = {case.id: case for case in sorted(chosen, key=lambda case: case.id)}

    templates = find_templates({**stored, **by_id})
    if spec.near_duplicates:
        groups = join_wordings(groups, by_id, templates, stored)
    shares = UNSEALED_SHARES if spec.suggest_labels else SHARES
    placed = _split(by_id, groups, unlabelled, seed, shares)
    return CaseSet(
        placed=placed,
        duplicates=collapsed.dropped,
        ambiguous=sorted(by_id.keys() & collapsed.ambiguous),
        bridges=groups.bridges,
        over_size=len(collapsed.kept) - len(chosen),
        purged=gone,
        pins_overruled=sum(
            any(record.pinned for record in copies[case.id])
            and all(record.pinned != split for record in copies[case.id])
            for case, _, split in placed
        ),
        shared_wordings=_shared_wordings(placed, templates),
    )


def _split(
    cases: Mapping[str, Candidate],
    groups: Groups,
    unlabelled: Collection[str],
    seed: int,
    unlabelled_shares: Mapping[Split, float],
) -> list[Placed]:
    """Splits the cases that can be graded apart, so that the others take none of their places."""
    labelled = {groups.of_case[case_id] for case_id in cases if case_id not in unlabelled}
    members: dict[bool, dict[str, list[Hashable]]] = {True: {}, False: {}}
    for case_id, stratum in zip(cases, _strata(list(cases.values())), strict=True):
        group = groups.of_case[case_id]
        if case_id not in unlabelled or group not in labelled:
            members[group in labelled].setdefault(group, []).append(stratum)
    splits = assign_splits(members[True], groups.splits, seed)
    splits |= assign_splits(members[False], groups.splits, seed, unlabelled_shares)
    return [Placed(c, groups.of_case[c.id], splits[groups.of_case[c.id]]) for c in cases.values()]


def _shared_wordings(placed: list[Placed], templates: Mapping[str, int]) -> SharedWordings | None:
    groups = defaultdict(list)
    for case, group, _ in placed:
        groups[templates[case.id]].append(group)
    shared = [len(members) for members in groups.values() if len(set(members)) > 1]
    if sum(shared) <= MOST_SHARED * len(placed):
        return None
    return SharedWordings(cases=sum(shared), wordings=len(shared))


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
