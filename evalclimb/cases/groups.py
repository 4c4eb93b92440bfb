"""Ties together the cases that must share a split, around those that already have one."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from evalclimb.cases.candidate import Candidate
from evalclimb.cases.case import SPLITS, Split
from evalclimb.cases.partition import Partition
from evalclimb.cases.similar import TEMPLATE_SIZE
from evalclimb.cases.stored import Assignment


class Groups(NamedTuple):
    of_case: dict[str, str]
    splits: dict[str, Split]
    """Of the groups whose split is settled, by the store or by their source."""
    bridges: set[str]
    """New cases that belong with two splits at once, and so can have none."""


def form_groups(
    copies: Mapping[str, Sequence[Candidate]],
    related: Mapping[str, str],
    stored: Mapping[str, Assignment],
) -> Groups:
    """`copies` holds the records of each id. A tie is an id, a family or a related cluster."""
    ties: Partition[str] = Partition()
    splits: dict[str, set[Split]] = defaultdict(set)
    families = _families(copies, related)

    def own_ties(case_id: str) -> list[str]:
        return [related.get(case_id, case_id), *families.get(case_id, ())]

    # Stored cases mark their ties without joining them: nothing may merge two stored groups.
    marks = [(row, tie) for row in stored.values() for tie in (*own_ties(row.case_id), row.family)]
    homes = {row.family for row in stored.values()}
    marks = [(row, tie) for row, tie in marks if tie and (tie not in homes or tie == row.family)]
    for row, tie in marks:
        splits[tie].add(row.split)

    pins = {case_id: _pin(records) for case_id, records in copies.items() if case_id not in stored}
    bridges = set()
    for case_id in sorted(pins, key=lambda new: ([*SPLITS, None].index(pins[new]), new)):
        roots = {ties.find(tie) for tie in own_ties(case_id)}
        wanted = {split for root in roots for split in splits.get(root, ())}
        if pin := pins[case_id]:
            wanted.add(pin)
        if len(wanted) > 1:
            bridges.add(case_id)
        elif root := ties.join(*roots):
            splits[root] = wanted

    names: dict[str, str] = {}
    for row, tie in sorted(marks, key=lambda mark: mark[0].group):
        names.setdefault(ties.find(tie), row.group)
    groups = Groups({row.case_id: row.group for row in stored.values()}, {}, bridges)
    groups.splits.update({row.group: row.split for row in stored.values()})
    for case_id in sorted(pins.keys() - bridges):
        root = ties.find(own_ties(case_id)[0])
        group = groups.of_case[case_id] = names.setdefault(root, case_id)
        groups.splits.update(dict.fromkeys([group], *splits[root]) if splits[root] else {})
    return groups


def _families(
    copies: Mapping[str, Sequence[Candidate]], related: Mapping[str, str]
) -> dict[str, list[str]]:
    """A stock phrase, such as the `hi` that opens many conversations, ties none of them."""
    of_case = {
        case_id: sorted(found)
        for case_id, records in copies.items()
        if (found := {record.family for record in records if record.family})
    }
    of_cluster = defaultdict(set)
    for case_id, found in of_case.items():
        of_cluster[related.get(case_id, case_id)].update(found)
    return {
        case_id: found
        for case_id, found in of_case.items()
        if len(of_cluster[related.get(case_id, case_id)]) <= TEMPLATE_SIZE
    }


def _pin(records: Sequence[Candidate]) -> Split | None:
    """An input that a source lists for train and for sealed has been seen, so train wins."""
    return min(
        (record.pinned for record in records if record.pinned), key=SPLITS.index, default=None
    )
