"""The seeded, stratified split."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence

from evalclimb.cases.case import SPLITS, Split
from evalclimb.frozen import fingerprint

SHARES: dict[Split, float] = {"train": 0.5, "heldout": 0.25, "sealed": 0.25}


def assign_splits(
    groups: Mapping[str, Sequence[Hashable]], settled: Mapping[str, Split], seed: int
) -> dict[str, Split]:
    """`groups` gives the stratum of each case in each group. Settled groups stay where they are.

    A group goes to a split that is short of its share of the group's stratum, and among those
    to the one that is shortest overall. So even strata of one case come out 50/25/25 together.
    """
    overall: Counter[Split] = Counter()
    strata: dict[Hashable, Counter[Split]] = defaultdict(Counter)
    splits: dict[str, Split] = {}

    def order(group: str) -> tuple[bool, int, str]:
        return group not in settled, -len(groups[group]), fingerprint(seed, group)

    for group in sorted(groups, key=order):
        members = groups[group]
        commonest = Counter(members).most_common(1)[0][0] if members[1:] else members[0]
        counts, size = strata[commonest], len(members)
        short = [split for split in SPLITS if _shortfall(counts, split, size) > 0]
        split = settled.get(group) or max(short, key=lambda s: _shortfall(overall, s, size))
        splits[group] = split
        overall[split] += size
        for stratum in members:
            strata[stratum][split] += 1
    return splits


def _shortfall(counts: Counter[Split], split: Split, adding: int) -> float:
    return SHARES[split] * (counts.total() + adding) - counts[split]
