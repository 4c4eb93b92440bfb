"""Sets verdicts beside people's labels."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

from evalclimb.graders.agreement import Pair, agreement
from evalclimb.graders.label_files import LabelRow
from evalclimb.graders.labels import Labelled
from evalclimb.graders.pairwise import Orders, PositionBias, Preference, orders_of, position_bias
from evalclimb.graders.probes import GradedProbe
from evalclimb.graders.roster import Roster
from evalclimb.graders.validation import LabelComparison
from evalclimb.review.answers import OVERALL
from evalclimb.spec.graders import RubricSpec
from evalclimb.spec.review import LabelsSpec
from evalclimb.trials.trial import combined

ORDERS = ("original order", "swapped")
_WON: dict[Preference, bool | None] = {"answer": True, "rival": False, "tie": None}
_PREFERRED = {won: preference for preference, won in _WON.items()}


def compare_graders(
    labelled: Sequence[Labelled], graded: Mapping[str, GradedProbe], roster: Roster
) -> list[LabelComparison]:
    """The combined verdict, each criterion, and each order of a pairwise judge."""
    pairs: dict[str, list[Pair]] = {}
    for item in labelled:
        for subject, question, verdict in _verdicts(graded[item.probe.id], roster):
            if question in item.labels:
                pair = Pair(item.place, item.labels[question], verdict)
                pairs.setdefault(subject, []).append(pair)
    return [
        LabelComparison(subject=subject, decides=True, agreement=agreement(found))
        for subject, found in pairs.items()
    ]


def _verdicts(row: GradedProbe, roster: Roster) -> Iterator[tuple[str, str, bool | None]]:
    """Each subject, the question that people were asked, and the graders' answer to it."""
    if row.verdicts and row.probe.kind != "pair":
        yield "the combined verdict", OVERALL, combined(row.verdicts)
    for verdict in row.verdicts:
        spec = roster.get(verdict.grader)
        if isinstance(spec, RubricSpec):
            for criterion in spec.criteria:
                subject = f"{verdict.grader}: {criterion.label}"
                yield subject, criterion.text, verdict.criteria.get(criterion.label)
        elif row.probe.kind == "pair":
            for order, preferred in zip(ORDERS, orders_of(verdict) or ("tie", "tie"), strict=True):
                yield f"{verdict.grader}, {order}", OVERALL, _WON[preferred]


def compare_recorded(spec: LabelsSpec, rows: Sequence[LabelRow]) -> list[LabelComparison]:
    """What a label file holds by itself: recorded verdicts, and reviewers against each other."""
    pairs: dict[str, list[Pair]] = {}
    for row in rows:
        for order, verdict in zip(ORDERS, row.recorded, strict=False):
            subject = "recorded verdicts" + (f", {order}" if spec.rival else "")
            if row.label is not None:
                pairs.setdefault(subject, []).append(Pair(row.place, row.label, verdict))
        for (one, label), (other, verdict) in combinations(row.reviewers.items(), 2):
            if label is not None and verdict is not None:
                pair = Pair(row.place, label, verdict)
                pairs.setdefault(f"{other} against {one}", []).append(pair)
    return [
        LabelComparison(
            subject=f"{spec.path}: {subject}", decides=False, agreement=agreement(found)
        )
        for subject, found in pairs.items()
    ]


def recorded_bias(rows: Sequence[LabelRow]) -> PositionBias | None:
    both: list[Orders] = [
        (_PREFERRED[row.recorded[0]], _PREFERRED[row.recorded[1]])
        for row in rows
        if len(row.recorded) == len(ORDERS)
    ]
    return position_bias(both)
