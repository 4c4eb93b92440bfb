"""Results on one set of cases: by kind, tag and grader, as a confusion matrix, and as pass^k."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from math import comb
from statistics import fmean
from typing import NamedTuple

import numpy as np

from evalclimb.engine.graders.text import normalise
from evalclimb.engine.trials.score import Score
from evalclimb.engine.trials.score_table import Measure, Metric, PassRate
from evalclimb.ground.base.case import KINDS
from evalclimb.ground.stats.interval import Estimate, paired
from evalclimb.presentation.report.records import Records, Side, compare
from evalclimb.presentation.report.turned import share_of
from evalclimb.stages.climb.proposers.brief import Example
from evalclimb.stages.climb.proposers.evidence import task_labels

MOST_TAGS = 30
MOST_LABELS = 20
"""With more, a list of the commonest mix-ups takes the matrix's place."""
_SHOWN_KS = (1, 2, 3, 5, 10, 20, 50)


class Row(NamedTuple):
    name: str
    rates: list[PassRate]
    """One for each side."""
    change: Estimate | None
    basis: str
    """How many cases it is of."""


class Confusion(NamedTuple):
    side: str
    labels: list[str]
    counts: Counter[tuple[str, str | None]]
    """Scored trials by expected label and answer. None is an answer that is no label."""

    @property
    def has_strays(self) -> bool:
        return any(answer is None for _, answer in self.counts)

    @property
    def mix_ups(self) -> list[tuple[tuple[str, str | None], int]]:
        wrong = [(pair, count) for pair, count in self.counts.most_common() if pair[0] != pair[1]]
        return wrong[:MOST_LABELS]

    def share(self, expected: str, answer: str | None) -> float:
        total = sum(count for (label, _), count in self.counts.items() if label == expected)
        return self.counts[expected, answer] / max(total, 1)


class Breakdown(NamedTuple):
    name: str
    is_listed: bool
    """Whether the page holds these cases' transcripts."""
    overall: Row
    sections: dict[str, list[Row]]
    more_tags: int
    confusions: list[Confusion]
    pass_k: dict[int, list[float | None]]


def breakdown(name: str, sides: Sequence[Side], ids: Collection[str]) -> Breakdown:
    """The last side is the one that the page is about."""
    records = sides[-1].records
    ids = [id_ for id_ in ids if id_ in sides[-1].by_case]
    real = [side.on(records.real(ids)) for side in sides]
    kinds = {kind: [id_ for id_ in ids if records.cases[id_].kind == kind] for kind in KINDS}
    kinds = {kind: of for kind, of in kinds.items() if 0 < len(of) < len(ids)}
    tags = _tags(records, records.real(ids))
    # A hidden case's own grader may be named after its text.
    readable = sides[-1].on(records.readable)
    graders = [metric for metric in real[-1].summed.metrics if metric in readable.summed.metrics]
    sections = {
        "kind": [_row(kind, [s.on(of) for s in sides]) for kind, of in kinds.items()],
        "tag": [_row(tag, [s.on(tags[tag]) for s in sides]) for tag in list(tags)[:MOST_TAGS]],
        "grader": [_row(metric.grader, real, metric) for metric in graders if graders[1:]],
        "criterion": _criteria(real),
    }
    labels = _labels(sides[-1])
    confusions = [_confusion(side, labels) for side in real]
    kind = "" if name == "All" else f"{name.lower()} "
    synthetic = len(ids) - len(records.real(ids))
    left_out = f" except {synthetic:,} synthetic" if synthetic else ""
    return Breakdown(
        name,
        all(id_ in records.readable for id_ in ids),
        _row(f"All {kind}cases{left_out}", real),
        {title: rows for title, rows in sections.items() if rows},
        more_tags=max(len(tags) - MOST_TAGS, 0),
        confusions=[confusion for confusion in confusions if confusion.counts],
        pass_k={k: [pass_k(side, k) for side in real] for k in _ks(real[-1])},
    )


def pass_k(side: Side, k: int) -> float | None:
    """The chance that k trials of a case all pass: the mean of C(passes, k) / C(scored, k)."""
    by_group = defaultdict(list)
    for id_, scores in side.by_case.items():
        passed = [score.passed for score in scores if score.passed is not None]
        if len(passed) >= k:
            chance = comb(sum(passed), k) / comb(len(passed), k)
            by_group[side.records.cases[id_].group or id_].append(chance)
    return fmean(map(fmean, by_group.values())) if by_group else None


def _ks(side: Side) -> list[int]:
    """A climb gives extra repeats to unsteady cases, so only repeats that all cases had count."""
    repeats = min(map(len, side.by_case.values()), default=0)
    return [*(k for k in _SHOWN_KS if k < repeats), repeats] if repeats > 1 else []


def _row(name: str, sides: Sequence[Side], measure: Measure = "quality") -> Row:
    """Two sides show the comparison's own means, so that the row adds up."""
    rates, comparison = [side.summed.rate(measure) for side in sides], compare(sides)
    cases = rates[-1].cases
    if len(sides) != 2 or not len(differences := comparison.differences(measure)):
        return Row(name, rates, None, share_of(cases, cases))
    means = zip(rates, comparison.means(measure), strict=True)
    paired_rates = [it.model_copy(update={"score": mean}) for it, mean in means]
    compared = np.count_nonzero(~np.isnan(np.add(*comparison.case_means(measure))))
    return Row(name, paired_rates, paired(differences), share_of(int(compared), cases))


def _criteria(sides: Sequence[Side]) -> list[Row]:
    """Returns a row for each criterion that several readable cases share, the commonest first."""

    def findings(side: Side, score: Score) -> dict[str, bool]:
        grades = side.records.grades.get(score.key, ())
        return {name: met for grade in grades for name, met in grade.criteria.items()}

    records = sides[-1].records
    asked = {
        (key.case_id, name)
        for key, grades in records.grades.items()
        if key.case_id in records.readable
        for grade in grades
        for name in grade.criteria
    }
    counts = Counter(sorted(name for _, name in asked)).most_common(MOST_TAGS)
    if not (shared := [name for name, cases in counts if cases > 1]):
        return []
    by_criterion = [
        replace(side, scores=[s._replace(metrics=findings(side, s)) for s in side.scores])
        for side in sides
    ]
    rows = (_row(name, by_criterion, Metric(name)) for name in shared)
    return [row for row in rows if row.rates[-1].scored]


def _tags(records: Records, ids: Collection[str]) -> dict[str, list[str]]:
    """The commonest first. A tag that only hidden cases bear is their text."""
    readable = {tag for case in records.readable.values() for tag in case.tags}
    tagged = defaultdict(list)
    for id_ in ids:
        for tag in readable.intersection(records.cases[id_].tags):
            tagged[tag].append(id_)
    return dict(sorted(tagged.items(), key=lambda item: (-len(item[1]), item[0])))


def _labels(side: Side) -> dict[str, str]:
    """Each label by its plain form; none if this is no label task.

    Short expected answers may also be end states or notes for a grader, which no app replies with.
    """
    records, declared = side.records, side.records.run.spec.app.labels
    examples = [Example(id=c.id, input="", expected=c.expected) for c in records.readable.values()]
    labels = {_plain(label): label for label in task_labels(declared, examples)}
    answers = [records.trials[score.key].answer for score in side.scores if score.is_answered]
    are_replies = labels and 2 * sum(_plain(answer) in labels for answer in answers) > len(answers)
    return labels if declared or are_replies else {}


def _confusion(side: Side, labels: Mapping[str, str]) -> Confusion:
    cases, trials = side.records.cases, side.records.trials
    counts: Counter[tuple[str, str | None]] = Counter()
    for score in side.scores if labels else ():
        expected = labels.get(_plain(cases[score.key.case_id].expected or ""))
        if expected and score.passed is not None:
            counts[expected, labels.get(_plain(trials[score.key].answer))] += 1
    return Confusion(side.name, list(labels.values()), counts)


def _plain(text: str) -> str:
    return normalise(text).strip(".")
