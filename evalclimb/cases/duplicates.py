"""Collapses duplicates, and flags those whose answers conflict."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from evalclimb.cases.candidate import Candidate

AMBIGUOUS = "ambiguous"


class Collapsed(NamedTuple):
    kept: list[Candidate]
    dropped: int
    ambiguous: list[str]


def collapse(
    copies: Mapping[str, Sequence[Candidate]],
    duplicates: Mapping[str, str],
    current: Collection[str],
) -> Collapsed:
    """`current` are the ids in the latest case set, which only a higher priority displaces."""
    clusters: dict[str, list[Candidate]] = defaultdict(list)
    for case_id, records in copies.items():
        clusters[duplicates.get(case_id, case_id)] += records
    kept: list[Candidate] = []
    ambiguous: list[str] = []
    for records in clusters.values():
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
    if conflict:
        # Near duplicates with two answers may differ in the one word that matters: keep each.
        return [_merge(same, AMBIGUOUS) for same in by_id.values()]
    best = ranked[0]
    staying = [
        same[0]
        for case_id, same in by_id.items()
        if case_id in current and case_id != best.id and same[0].priority == best.priority
    ]
    return [_merge(ranked), *staying]


def _merge(ranked: list[Candidate], *more_tags: str) -> Candidate:
    """The winner takes what only its duplicates know, such as a handwritten answer."""
    winner = ranked[0].case
    changes: dict[str, object] = {
        "tags": tuple(sorted({*more_tags, *(tag for record in ranked for tag in record.tags)})),
        "must_pass": any(record.must_pass for record in ranked),
    }
    others = [record.case for record in {r.digest: r for r in ranked[1:]}.values()]
    if winner.expected is None and (
        known := [case for case in others if case.expected is not None]
    ):
        changes |= {"expected": known[0].expected, "also_accepted": known[0].also_accepted}
    for name in ("graders", "expects_refusal", "logged"):
        changes[name] = next((v for case in (winner, *others) if (v := getattr(case, name))), None)
    merged = winner.model_copy(update={name: value for name, value in changes.items() if value})
    return Candidate.of(merged, ranked[0].family)
