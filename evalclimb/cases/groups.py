"""Ties together the cases that must share a split, around those that already have one.

A tie is a family, a cluster of related inputs, or else a case's own id.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from evalclimb.cases.candidate import Candidate
from evalclimb.cases.case import SPLITS, Split
from evalclimb.cases.partition import Partition
from evalclimb.cases.similar import TEMPLATE_SIZE
from evalclimb.cases.stored import Placement

Copies = dict[str, list[Candidate]]
"""The records of each id."""


class Groups(NamedTuple):
    copies: Copies
    """Without the bridges."""
    bridges: list[Candidate]
    """Records that belong with two splits at once, and so can have none."""
    of_case: dict[str, str]
    splits: dict[str, Split]
    """Of the groups whose split is settled, by the store or by their source."""


def form_groups(
    copies: Copies, related: Mapping[str, str], stored: Mapping[str, Placement]
) -> Groups:
    copies, bridges = _without_strays(_untie_stock_phrases(copies, related), stored)

    def ties_of(case_id: str) -> list[str]:
        families = {record.family for record in copies.get(case_id, ())} - {""}
        return [related.get(case_id, case_id), *families]

    # Stored cases mark their ties without joining them: nothing may merge two stored groups.
    marks = [(row, tie) for row in stored.values() for tie in (*ties_of(row.case_id), row.family)]
    wanted: dict[str, set[Split]] = defaultdict(set)
    for row, tie in marks:
        wanted[tie].add(row.split)

    ties: Partition[str] = Partition()
    pins = {case_id: _pin(records) for case_id, records in copies.items() if case_id not in stored}
    for case_id in sorted(pins, key=lambda new: ([*SPLITS, None].index(pins[new]), new)):
        roots = set(map(ties.find, ties_of(case_id)))
        splits = {split for root in roots for split in wanted.get(root, ())}
        splits.update(filter(None, [pins[case_id]]))
        if len(splits) > 1:
            bridges.append(copies.pop(case_id)[0])
        else:
            wanted[ties.join(*roots)] = splits

    names: dict[str, str] = {}
    for row, tie in sorted(marks, key=lambda mark: mark[0].group):
        names.setdefault(ties.find(tie), row.group)
    of_case = {row.case_id: row.group for row in stored.values()}
    settled = {row.group: row.split for row in stored.values()}
    for case_id in sorted(copies.keys() - stored.keys()):
        root = ties.find(related.get(case_id, case_id))
        of_case[case_id] = names.setdefault(root, case_id)
        settled.update((of_case[case_id], split) for split in wanted[root])
    return Groups(copies, bridges, of_case, settled)


def _untie_stock_phrases(copies: Copies, related: Mapping[str, str]) -> Copies:
    """The `hi` that opens many conversations would otherwise make one group of them all."""
    families = defaultdict(set)
    for case_id, records in copies.items():
        for family in filter(None, (record.family for record in records)):
            families[related.get(case_id, case_id)].add(family)
    return {
        case_id: [record._replace(family="") for record in records]
        if len(families.get(related.get(case_id, case_id), ())) > TEMPLATE_SIZE
        else records
        for case_id, records in copies.items()
    }


def _without_strays(
    copies: Copies, stored: Mapping[str, Placement]
) -> tuple[Copies, list[Candidate]]:
    """A stray repeats a stored case, but in a family that lives in another split."""
    homes = {row.family: row.split for row in stored.values()}
    for row in sorted(stored.values(), key=lambda row: SPLITS.index(row.split)):
        for record in copies.get(row.case_id, ()):
            homes.setdefault(record.family, row.split)
    kept: Copies = {}
    strays = []
    for case_id, records in copies.items():
        for record in records:
            if (
                case_id in stored
                and record.family
                and homes[record.family] != stored[case_id].split
            ):
                strays.append(record)
            else:
                kept.setdefault(case_id, []).append(record)
    return kept, strays


def _pin(records: list[Candidate]) -> Split | None:
    """An input that a source lists for train and for sealed has been seen, so train wins."""
    pins = (record.pinned for record in records if record.pinned)
    return min(pins, key=SPLITS.index, default=None)
