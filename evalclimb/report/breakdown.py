"""Results on one set of cases: by kind, tag and grader, as a confusion matrix, and as pass^k."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from math import comb
from statistics import fmean
from typing import NamedTuple

from evalclimb.cases.case import KINDS
from evalclimb.graders.text import normalise
from evalclimb.proposers.brief import Example
from evalclimb.proposers.evidence import labels_of
from evalclimb.report.records import Records, Side, shared
from evalclimb.stats.interval import Estimate, paired
from evalclimb.stats.units import unit_means
from evalclimb.trials.summary import PassRate, pass_rate

MOST_TAGS = 30
MOST_LABELS = 20
"""With more, a list of the commonest mix-ups takes the matrix's place."""
_SHOWN_KS = (1, 2, 3, 5, 10, 20, 50)


class Row(NamedTuple):
    name: str
    rates: list[PassRate]
    """One for each side."""
    change: Estimate | None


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
    sides: list[str]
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
    tags = _tags(records, records.real(ids))
    # A hidden case's own grader may be named after its text.
    readable = sides[-1].on(records.readable)
    graders = sorted(_graders(real[-1]) & _graders(readable))
    sections = {
        "kind": [_row(kind, [s.on(of) for s in sides]) for kind, of in kinds.items() if of],
        "tag": [_row(tag, [s.on(tags[tag]) for s in sides]) for tag in list(tags)[:MOST_TAGS]],
        "grader": [_row(g, [_graded_by(g, s) for s in real]) for g in graders if graders[1:]],
    }
    labels = _labels(records)
    confusions = [_confusion(side, labels) for side in real]
    return Breakdown(
        name,
        [side.name for side in sides],
        _row("All real cases" if len(records.real(ids)) < len(ids) else "All cases", real),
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
            by_group[side.records.groups[id_] or id_].append(chance)
    return fmean(map(fmean, by_group.values())) if by_group else None


def _ks(side: Side) -> list[int]:
    """A climb gives extra repeats to unsteady cases, so only repeats that all cases had count."""
    repeats = min(map(len, side.by_case.values()), default=0)
    return [*(k for k in _SHOWN_KS if k < repeats), repeats] if repeats > 1 else []


def _row(name: str, sides: Sequence[Side]) -> Row:
    rates = [pass_rate(side.scores, side.records.groups) for side in sides]
    if len(sides) == 1:
        return Row(name, rates, None)
    groups = sides[-1].records.groups  # an earlier night may have grouped the cases otherwise
    before, after = (unit_means(side.scores, groups) for side in shared(sides))
    return Row(name, rates, paired(after[unit] - before[unit] for unit in after) if after else None)


def _graders(side: Side) -> set[str]:
    return {grader for score in side.scores for grader in score.metrics}


def _graded_by(grader: str, side: Side) -> Side:
    graded = [s for s in side.scores if grader in s.metrics or s.passed is None]
    return Side(side.name, side.records, [s._replace(passed=s.metrics.get(grader)) for s in graded])


def _tags(records: Records, ids: Collection[str]) -> dict[str, list[str]]:
    """The commonest first. A tag that only hidden cases bear is their text."""
    readable = {tag for case in records.readable.values() for tag in case.tags}
    tagged = defaultdict(list)
    for id_ in ids:
        for tag in readable.intersection(records.cases[id_].tags):
            tagged[tag].append(id_)
    return dict(sorted(tagged.items(), key=lambda item: (-len(item[1]), item[0])))


def _labels(records: Records) -> dict[str, str]:
    """Each label by its plain form; none if this is no label task."""
    examples = [Example(id=c.id, input="", expected=c.expected) for c in records.readable.values()]
    labels = labels_of(records.ref.project.spec.app.labels, examples)
    return {_plain(label): label for label in labels}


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
