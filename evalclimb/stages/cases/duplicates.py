"""Makes one case of the records that ask the same thing."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import NamedTuple

from evalclimb.ground.base.case import Case
from evalclimb.stages.cases.similarity import question
from evalclimb.stages.cases.sources import Candidate
from evalclimb.stages.cases.splits import (
    Copies,
)

AMBIGUOUS = "ambiguous"


class Collapsed(NamedTuple):
    kept: list[Candidate]
    dropped: int
    ambiguous: list[str]


def collapse(copies: Copies, clusters: Mapping[str, str], current: Collection[str]) -> Collapsed:
    """`current` are the ids in the latest case set, which only a higher priority displaces."""
    duplicates: dict[Hashable, list[Candidate]] = defaultdict(list)
    for case_id, records in copies.items():
        is_alone = case_id not in clusters
        key = case_id if is_alone else (clusters[case_id], min(question(r.case) for r in records))
        duplicates[key] += records
    kept: list[Candidate] = []
    ambiguous: list[str] = []
    for records in duplicates.values():
        conflict = len({record.answer for record in records} - {None}) > 1
        winners = _winners(records, conflict, current) if records[1:] else records
        kept += winners
        ambiguous += [winner.id for winner in winners if conflict]
    return Collapsed(kept, sum(map(len, copies.values())) - len(kept), sorted(ambiguous))


def _winners(records: list[Candidate], conflict: bool, current: Collection[str]) -> list[Candidate]:
    votes = Counter(record.answer for record in records if record.answer is not None)
    ranked = sorted(
        records,
        key=lambda r: (
            r.priority,
            r.id not in current,
            -votes[r.answer or ""],
            r.id,
            r.digest,
            r.family,
        ),
    )
    by_id = defaultdict(list)
    for record in ranked:
        by_id[record.id].append(record)

    def merged(ids: Collection[str], *tags: str) -> Candidate:
        as_read = [record for record in records if record.id in ids]
        return _merge([record for record in ranked if record.id in ids], as_read, tags)

    if conflict:
        # With two answers, even a comma or a capital may be what matters: keep each.
        return [merged([case_id], AMBIGUOUS) for case_id in by_id]
    best = ranked[0]
    staying = [
        case_id
        for case_id, same in by_id.items()
        if case_id in current and case_id != best.id and same[0].priority == best.priority
    ]
    return [merged(by_id.keys() - staying), *(merged([case_id]) for case_id in staying)]


def _merge(
    ranked: list[Candidate], as_read: list[Candidate], more_tags: Iterable[str]
) -> Candidate:
    """The winner takes what only its duplicates know, such as a handwritten answer.

    It also takes the newest logged answer: by its time, or else the last to arrive.
    """
    cases: dict[str, Case] = {}
    for record in ranked:
        if record.digest not in cases:
            cases[record.digest] = record.case
    winner, *others = cases.values()
    changes: dict[str, object] = {
        "tags": tuple(sorted({*more_tags, *(tag for record in ranked for tag in record.tags)})),
        "must_pass": any(record.must_pass for record in ranked),
    }
    if winner.expected is None and (
        known := [case for case in others if case.expected is not None]
    ):
        changes |= {"expected": known[0].expected, "also_accepted": known[0].also_accepted}
    for name in ("graders", "unchecked", "hidden_tests", "expects_refusal"):
        changes[name] = next((v for case in (winner, *others) if (v := getattr(case, name))), None)
    changes = {name: value for name, value in changes.items() if value}

    def recency(record: Candidate) -> tuple[bool, float, int]:
        case = cases[record.digest]
        time = case.created_at.timestamp() if case.created_at else 0
        return case.logged is not None, time, record.arrival

    newest = max(reversed(as_read), key=recency)
    if (log := cases[newest.digest]).logged:
        changes |= {name: getattr(log, name) for name in ("logged", "later_turns", "created_at")}
    merged = Candidate.of(winner.model_copy(update=changes), ranked[0].family)
    return merged._replace(arrival=newest.arrival)
