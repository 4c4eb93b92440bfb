"""People's labels, from the review page or from files, and how far the graders agree with them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

from evalclimb.engine.dataset.reviews import OVERALL, by_question, load_reviews, majority
from evalclimb.engine.dataset.sheets import Row, read_rows
from evalclimb.engine.dataset.shown_outputs import load_outputs
from evalclimb.engine.graders.pairwise import (
    Orders,
    PositionBias,
    Preference,
    orders_of,
    position_bias,
)
from evalclimb.engine.graders.probes import GradedProbe, Kind, Probe, is_free
from evalclimb.engine.graders.specs import GraderSpecs
from evalclimb.engine.graders.text import normalise
from evalclimb.ground.base.case import Case
from evalclimb.ground.base.conversation import Message, Output
from evalclimb.ground.base.errors import InputError
from evalclimb.ground.base.figures import counted
from evalclimb.ground.base.frozen import Frozen, fingerprint
from evalclimb.ground.spec.evalfile import EvalFile, EvalSpec
from evalclimb.ground.spec.graders import RubricSpec
from evalclimb.ground.spec.review import LabelFileSpec, RecordedVerdicts, ValidationSpec
from evalclimb.ground.stats.agreement import Agreement, Pair, agreement
from evalclimb.ground.store.history import History

ORDERS = ("original order", "swapped")
_WON: dict[Preference, bool | None] = {"answer": True, "rival": False, "tie": None}
_PREFERRED = {won: preference for preference, won in _WON.items()}
ENOUGH_LABELS = 20
ENOUGH_TO_MISS_ONE = 10
"""With fewer labels than this, a single missed failure may be chance."""
# Kappa collapses when nearly every label is the same, so high agreement on both kinds excuses it.
EXCUSING_ACCURACY = 0.9
EXCUSING_RATE = 0.5
_PREFERENCES = {"1": True, "a": True, "2": False, "b": False, "tie": None, "0": None, "": None}


@dataclass(frozen=True)
class LabelRow:
    """For a pair, a label or verdict says whether the answer beat its rival; None is a tie."""

    place: str
    input: str
    answer: str
    rival: str | None
    expected: str | None
    context: str | None
    label: bool | None
    reviewers: dict[str, bool | None]
    recorded: tuple[bool | None, ...]
    """The recorded verdict, then the swapped one. Empty if no recorded row matches."""


def read_labels(eval_file: EvalFile, spec: LabelFileSpec) -> list[LabelRow]:
    rows = read_rows(spec.path, eval_file.root, (spec.input, spec.answer, spec.label))
    if empty := next((row for row in rows if not row.cell(spec.input).strip()), None):
        raise InputError(
            f"{empty.place}: {spec.input}: it is empty. Fill it in, or remove the row."
        )
    matches: Sequence[Row | None] = rows
    if spec.recorded and spec.recorded.path:
        others = read_rows(spec.recorded.path, eval_file.root, spec.recorded.join)
        matches = list(_join(rows, others, spec.recorded))
    recorded = [spec.recorded.verdict, spec.recorded.swapped] if spec.recorded else []
    return [
        LabelRow(
            place=row.place,
            input=row.cell(spec.input),
            answer=row.cell(spec.answer),
            rival=row.cell(spec.rival) if spec.rival else None,
            expected=row.cell(spec.expected) or None if spec.expected else None,
            context=row.cell(spec.context) if spec.context else None,
            label=_judgement(row, spec.label, spec),
            reviewers={column: _judgement(row, column, spec) for column in spec.reviewers},
            recorded=tuple(_judgement(match, key, spec) for key in recorded if key and match),
        )
        for row, match in zip(rows, matches, strict=True)
    ]


def _join(rows: list[Row], others: list[Row], spec: RecordedVerdicts) -> Iterator[Row | None]:
    """Rows that share a key are matched in order, so a doubled key multiplies nothing."""
    by_key: dict[tuple[str, ...], list[Row]] = {}
    for other in others:
        by_key.setdefault(_key(other, spec), []).append(other)
    for row in rows:
        waiting = by_key.get(_key(row, spec))
        yield waiting.pop(0) if waiting else None


def _key(row: Row, spec: RecordedVerdicts) -> tuple[str, ...]:
    """Returns a row's key without quotation marks, which a trip through CSV often loses."""
    return tuple(row.cell(column).replace('"', "") for column in spec.join)


def _judgement(row: Row, column: str, spec: LabelFileSpec) -> bool | None:
    if not spec.rival:
        return row.yes_or_no(column)
    text = row.cell(column)
    if text.strip().lower() not in _PREFERENCES:
        raise InputError(f"{row.place}: {column}: {text!r:.80} is not 1, 2 or tie.")
    return _PREFERENCES[text.strip().lower()]


@dataclass(frozen=True)
class Labelled:
    place: str
    probe: Probe
    labels: dict[str, bool]
    """By the text of a criterion, or `OVERALL`. For a pair, whether the answer beat its rival."""


def from_reviews(spec: EvalSpec, history: History, cases: Sequence[Case]) -> list[Labelled]:
    """Returns the reviewed outputs. The first few that nobody faulted are known-right answers."""
    outputs = load_outputs(history.store)
    unsealed = {case.id: case for case in cases if case.split != "sealed"}
    labels: dict[str, dict[str, bool]] = {}
    faulted, case_of = set(), {}
    for (case_id, output, criterion), reviews in by_question(load_reviews(history)).items():
        if output in outputs and case_id in unsealed:
            case_of[output] = unsealed[case_id]
            faulted |= {output for review in reviews if not review.verdict}
            if agreeing := majority(reviews):
                labels.setdefault(output, {})[criterion] = bool(agreeing[0].verdict)
    approved = sorted(key for key in labels if OVERALL in labels[key] and key not in faulted)
    approved = approved[: spec.validation.cases]
    return [
        Labelled(
            place=case_of[key].id,
            probe=Probe(
                kind="approved" if key in approved else "labelled",
                case=case_of[key],
                output=outputs[key].output,
            ),
            labels=labels[key],
        )
        for key in labels
    ]


def from_rows(rows: Sequence[LabelRow], cases: Sequence[Case]) -> list[Labelled]:
    """Returns the labelled rows, each with its case if there is one. Sealed ones are dropped."""
    by_input = {normalise(case.input): case for case in cases}
    labelled = []
    for row in rows:
        case = by_input.get(normalise(row.input)) or Case(
            id=fingerprint(row.input), input=row.input
        )
        if row.label is None or case.split == "sealed":
            continue
        kind: Kind = "labelled" if row.rival is None else "pair"
        rival = None if row.rival is None else Output(answer=row.rival)
        given = {"expected": row.expected, "logged": rival}
        case = case.model_copy(update={k: v for k, v in given.items() if v is not None})
        output = Output(
            answer=row.answer,
            transcript=(Message(role="assistant", text=row.answer),),
            context=(row.context,) if row.context else (),
        )
        probe = Probe(kind=kind, case=case, output=output)
        labelled.append(Labelled(row.place, probe, {OVERALL: row.label}))
    return labelled


def within_limit(spec: EvalSpec, labelled: Sequence[Labelled]) -> list[Labelled]:
    """Returns a seeded sample of `max_labels`, if grading costs anything."""
    order = sorted(labelled, key=lambda item: fingerprint(spec.seed, item.probe.id))
    return order if is_free(spec.graders) else order[: spec.validation.max_labels]


class LabelComparison(Frozen):
    """Verdicts beside people's labels."""

    subject: str
    decides: bool
    """False for what was recorded elsewhere, which is only reported."""
    agreement: Agreement


def compare_graders(
    labelled: Sequence[Labelled], graded: Mapping[str, GradedProbe], specs: GraderSpecs
) -> list[LabelComparison]:
    """Compares the combined verdict, each criterion, and each order of a pairwise judge."""
    pairs: dict[str, list[Pair]] = {}
    for item in labelled:
        for subject, question, result in _answers(graded[item.probe.id], specs):
            if question in item.labels:
                pair = Pair(item.place, item.labels[question], result)
                pairs.setdefault(subject, []).append(pair)
    return [
        LabelComparison(subject=subject, decides=True, agreement=agreement(found))
        for subject, found in pairs.items()
    ]


def _answers(row: GradedProbe, specs: GraderSpecs) -> Iterator[tuple[str, str, float | None]]:
    """Yields each subject, the question that people were asked, and the graders' answer."""
    if row.verdicts and row.probe.kind != "pair":
        yield "the combined verdict", OVERALL, row.score
    for result in row.verdicts:
        spec = specs.get(result.grader)
        if isinstance(spec, RubricSpec):
            for criterion in spec.criteria:
                subject = f"{result.grader}: {criterion.label}"
                yield subject, criterion.text, result.criteria.get(criterion.label)
        elif row.probe.kind == "pair":
            for order, preferred in zip(ORDERS, orders_of(result) or ("tie", "tie"), strict=True):
                yield f"{result.grader}, {order}", OVERALL, _WON[preferred]


def agreement_problems(
    comparisons: Iterable[LabelComparison], limits: ValidationSpec
) -> Iterator[str]:
    for comparison in comparisons:
        if comparison.decides and (why := _shortfall(comparison.agreement, limits.min_kappa)):
            yield (
                f"Agreement with people on {comparison.subject} is too low: {why}. Read the "
                "disagreements, and reword the criteria."
            )


def _shortfall(found: Agreement, min_kappa: float) -> str | None:
    """Returns why the agreement is too low, if it is. Few labels get the benefit of the doubt."""
    judged = found.accuracy.n if found.accuracy else 0
    labels, is_enough = counted(judged, "label"), judged >= ENOUGH_LABELS
    missed = found.false_positives + found.unjudged_failures
    is_telling = missed > 1 or (missed == 1 and judged >= ENOUGH_TO_MISS_ONE)
    if min_kappa > 0 and not found.true_negatives and is_telling:
        return f"it catches none of the {counted(missed, 'failure')} that people found"
    if found.auc:
        least = (1 + min_kappa) / 2  # for a balanced yes-or-no grader, this is the same bar
        if (found.auc.mean if is_enough else found.auc.high) < least:
            return f"AUC {found.auc.mean:.2f} on {labels}, under {least:g}"
        return None
    if not found.kappa or not found.accuracy:
        return None
    rates = [rate.mean for rate in (found.true_positive_rate, found.true_negative_rate) if rate]
    is_excused = found.accuracy.mean >= EXCUSING_ACCURACY and min(rates) >= EXCUSING_RATE
    if not is_excused and (found.kappa.mean if is_enough else found.kappa.high) < min_kappa:
        return f"kappa {found.kappa.mean:.2f} on {labels}, under {min_kappa:g}"
    return None


def compare_recorded(spec: LabelFileSpec, rows: Sequence[LabelRow]) -> list[LabelComparison]:
    """Compares what a label file itself holds: recorded verdicts, and each pair of reviewers."""
    pairs: dict[str, list[Pair]] = {}
    for row in rows:
        for order, result in zip(ORDERS, row.recorded, strict=False):
            subject = "recorded verdicts" + (f", {order}" if spec.rival else "")
            if row.label is not None:
                pairs.setdefault(subject, []).append(Pair(row.place, row.label, result))
        for (one, label), (other, result) in combinations(row.reviewers.items(), 2):
            if label is not None and result is not None:
                pair = Pair(row.place, label, result)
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
