"""Relates the candidates of a build to what earlier builds and purges have settled."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache

from evalclimb.engine.dataset.case_sets import (
    PLACEMENTS,
    Placement,
    case_places,
    latest_manifest,
    replacement_ids,
)
from evalclimb.ground.base.case import SPLITS, Split, turn_ids
from evalclimb.ground.base.frozen import fingerprint
from evalclimb.ground.spec.cases import BuildSpec
from evalclimb.ground.store.erasure import PURGED
from evalclimb.ground.store.history import History
from evalclimb.stages.cases.similarity import Likeness, attached, find_alike
from evalclimb.stages.cases.sources import Candidate
from evalclimb.stages.cases.splits import (
    Copies,
    is_rare,
    tying_attachments,
)
from evalclimb.stages.cases.wordings import core, find_originals, find_templates


@dataclass(frozen=True)
class Past:
    """What earlier builds and purges have settled."""

    placements: Mapping[str, Placement] = field(default_factory=dict)
    current: Collection[str] = frozenset()
    """The ids in the latest case set."""
    purged: Collection[str] = frozenset()
    purged_cores: Collection[str] = frozenset()
    elsewhere: Mapping[str, Placement] = field(default_factory=dict)
    """The placements of other evals in the store. They hold unless a source names a split."""
    replacement_ids: Mapping[str, Collection[str]] = field(default_factory=dict)
    """The new ids of the stored cases whose text has been read anew."""


def placement_of(case: Candidate, group: str, split: Split) -> Placement:
    return Placement(
        case_id=case.id,
        split=split,
        group=group,
        family=case.family,
        wording=case.wording,
        context=case.context,
    )


def resembling(candidates: Iterable[Candidate], past: Past) -> set[str]:
    """Gives the ids of the candidates that the store has held, or that resemble one it has."""
    held = {**past.elsewhere, **past.placements}
    copies, alike = compare_with_past(candidates, Past(held), BuildSpec())
    new = {case_id: records[0] for case_id, records in copies.items() if case_id not in held}
    clusters = {alike.related.get(case_id) for case_id in held} - {None}
    templates = find_templates({**held, **new})
    sizes = Counter(templates[case_id] for case_id in held)
    ties = tying_attachments(copies, held)
    held_ties = {tie for case_id in ties.keys() & held.keys() for tie in ties[case_id]}
    return (
        (copies.keys() - new.keys())
        | {case_id for case_id in new if held_ties.intersection(ties.get(case_id, ()))}
        | barred_copies(copies, alike, past)
        | find_originals(new, held, ()).keys()
        | {case_id for case_id in new if alike.related.get(case_id) in clusters}
        | {case_id for case_id in new if is_rare(sizes[templates[case_id]], len(held))}
    )


def barred(candidates: Iterable[Candidate], past: Past) -> set[str]:
    """Gives the ids of the candidates that would bring back the text of a purged case."""
    return barred_copies(*compare_with_past(candidates, past, BuildSpec()), past)


def compare_with_past(
    candidates: Iterable[Candidate], past: Past, spec: BuildSpec
) -> tuple[Copies, Likeness]:
    copies: Copies = defaultdict(list)
    for candidate in candidates:
        copies[candidate.id].append(candidate)
    wordings = {row.case_id: row.wording for row in past.placements.values()}
    wordings |= {case_id: min(r.wording for r in records) for case_id, records in copies.items()}
    return copies, find_alike(wordings) if spec.near_duplicates else Likeness({}, {})


def barred_copies(copies: Copies, alike: Likeness, past: Past) -> set[str]:
    """A purged case's copies, and the other turns around it, would bring its text back."""
    if not past.purged:
        return set()
    clusters = {alike.copies.get(case_id, case_id) for case_id in past.purged}
    return {
        case_id
        for case_id, records in copies.items()
        if alike.copies.get(case_id, case_id) in clusters
        or fingerprint(core(records[0].wording)) in past.purged_cores
        or any(not turn_ids(record.case).isdisjoint(past.purged) for record in records)
    }


def inherited_places(copies: Copies, past: Past) -> dict[str, Placement]:
    """Gives each case that was read anew the place that its record had."""
    held = {**past.elsewhere, **past.placements}
    earlier: dict[str, list[Placement]] = defaultdict(list)
    for old in past.replacement_ids.keys() & held.keys():
        for new in copies.keys() & past.replacement_ids[old]:
            if new not in past.placements:
                earlier[new].append(held[old])
            elif old in past.placements:  # two cases are now one, which takes the less sealed split
                earlier[new] += [held[old], held[new]]
    homes = {new: _least_sealed(rows) for new, rows in earlier.items()}

    def group(case: Candidate, row: Placement) -> str:
        """Cases that were one only since their attachments were not read are units of their own."""
        files, became = attached(case.context), past.replacement_ids.get(row.case_id, ())
        is_apart = len(became) > 1 and files != attached(row.context)
        return fingerprint(row.group, files) if is_apart else row.group

    return {
        new: placement_of(copies[new][0], group(copies[new][0], row), row.split)
        for new, row in homes.items()
    }


def repeated_places(
    copies: Copies, stored: Mapping[str, Placement], elsewhere: Mapping[str, Placement]
) -> dict[str, Placement]:
    """Gives the stored case that each new one repeats, if there is one."""
    held = {**elsewhere, **stored}
    new = {case_id: records[0] for case_id, records in copies.items() if case_id not in stored}
    repeated = find_originals(new, held, held.keys() - copies.keys())
    repeated |= {case_id: [case_id] for case_id in new.keys() & held.keys()}
    originals = {}
    for case_id, olds in repeated.items():
        is_pinned = any(record.pinned for record in copies[case_id])
        if rows := [held[old] for old in olds if old in stored or not is_pinned]:
            originals[case_id] = _least_sealed(rows)
    return originals


def _least_sealed(rows: Iterable[Placement]) -> Placement:
    return min(rows, key=lambda row: (SPLITS.index(row.split), row.group))


def load_past(history: History) -> Past:
    store, latest = history.store, latest_manifest(history)
    rows = store.read(PLACEMENTS)[::-1]
    rows.sort(key=lambda row: -SPLITS.index(row.split))  # a case's least sealed row stands
    owns = cache(history.owns)
    own = {row.case_id: row for row in rows if owns(row.name, row.file)}
    purges = store.read(PURGED)
    return Past(
        placements=own,
        current=case_places(store, latest.case_set).keys() if latest else (),
        purged={row.id for row in purges},
        purged_cores={row.core for row in purges},
        elsewhere={row.case_id: row for row in rows if row.case_id not in own},
        replacement_ids=replacement_ids(store),
    )
