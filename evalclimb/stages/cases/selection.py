"""Chooses the cases to keep when there are more than `build.size`."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from evalclimb.ground.base.case import KINDS, NEGATIVE_FEEDBACK
from evalclimb.ground.base.frozen import fingerprint
from evalclimb.stages.cases.sources import Candidate

PER_TAG = 4
"""Enough for one case in each of the smaller splits."""


def select(
    candidates: Sequence[Candidate], size: int | None, current: Collection[str], seed: int
) -> list[Candidate]:
    """Takes must-pass cases, then a few of each tag in up to half the places, then by priority.

    How any model does on a case plays no part.
    """
    if size is None or len(candidates) <= size:
        return list(candidates)
    ranked = sorted(
        candidates, key=lambda c: (c.priority, c.id not in current, fingerprint("size", seed, c.id))
    )
    tagged = defaultdict(list)
    for candidate in ranked:
        for tag in candidate.tags if KINDS[candidate.priority] != "synthetic" else ():
            tagged[tag].append(candidate)
    negative = tagged.get(NEGATIVE_FEEDBACK, [])
    rarest_first = sorted(tagged, key=lambda tag: (tag != NEGATIVE_FEEDBACK, len(tagged[tag]), tag))
    reserved = [
        case for at in range(PER_TAG) for tag in rarest_first for case in tagged[tag][at : at + 1]
    ]
    reserved += negative[: round(size * len(negative) / len(ranked))]
    reserved = _distinct(reserved)[: (size + 1) // 2]
    return _distinct([*(c for c in ranked if c.must_pass), *reserved, *ranked])[:size]


def _distinct(candidates: list[Candidate]) -> list[Candidate]:
    return list({candidate.id: candidate for candidate in candidates}.values())
