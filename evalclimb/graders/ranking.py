"""Ranks variants under two sets of graders. Ranks may be compared, where scores may not."""

from collections.abc import Mapping
from statistics import fmean
from typing import NamedTuple

from evalclimb.cases.case import Case, Split
from evalclimb.trials.trial import TrialKey

Passes = Mapping[TrialKey, bool | None]
CaseMeans = dict[str, dict[str, float]]
"""By variant, then by case id."""


class Rankings(NamedTuple):
    split: Split
    cases: int
    before: dict[str, int]
    after: dict[str, int]


def case_means(passes: Passes) -> CaseMeans:
    repeats: dict[str, dict[str, list[bool]]] = {}
    for key, passed in passes.items():
        if passed is not None:
            repeats.setdefault(key.variant, {}).setdefault(key.case_id, []).append(passed)
    return {v: {c: fmean(p) for c, p in by_case.items()} for v, by_case in repeats.items()}


def rank_both(before: CaseMeans, after: CaseMeans, cases: Mapping[str, Case]) -> Rankings:
    """On the held-out cases that the variants share, or on train ones if few got that far."""
    scored = {variant: after[variant].keys() & before.get(variant, {}) for variant in after}

    def within(split: Split) -> dict[str, set[str]]:
        found = {v: {c for c in ids if cases[c].split == split} for v, ids in scored.items()}
        return {variant: ids for variant, ids in found.items() if ids}

    split: Split = "heldout" if len(within("heldout")) > 1 else "train"
    entrants = within(split)
    shared = set.intersection(*entrants.values()) if entrants else set()

    def ranks(means: CaseMeans) -> dict[str, int]:
        totals = {v: round(sum(means[v][c] for c in shared), 9) for v in entrants if shared}
        return {v: 1 + sum(other > totals[v] for other in totals.values()) for v in totals}

    return Rankings(split, len(shared), ranks(before), ranks(after))
