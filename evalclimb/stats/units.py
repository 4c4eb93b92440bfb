"""From trials to independent units: repeats are averaged per case, then cases per group."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from statistics import fmean

from evalclimb.trials.trial import Score


def unit_means(
    scores: Iterable[Score],
    groups: Mapping[str, str],
    value: Callable[[Score], float | None] = lambda score: score.passed,
) -> dict[str, float]:
    """The mean `value` by group, for the trials of one variant.

    `groups` maps a case id to its group; a case without one stands alone, under its id.
    A trial whose value is None is left out.
    """
    by_case: dict[str, list[float]] = defaultdict(list)
    for score in scores:
        if (measured := value(score)) is not None:
            by_case[score.key.case_id].append(measured)
    by_group: dict[str, list[float]] = defaultdict(list)
    for case_id, repeats in by_case.items():
        by_group[groups.get(case_id) or case_id].append(fmean(repeats))
    return {group: fmean(means) for group, means in by_group.items()}
