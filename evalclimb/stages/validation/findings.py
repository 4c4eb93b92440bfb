"""What a validation finds, and the rules that make a finding a problem."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean

from evalclimb.engine.graders.pairwise import PositionBias
from evalclimb.engine.graders.probes import (
    KNOWN_WRONG,
    LEAST_FOR_RIGHT,
    MOST_FOR_WRONG,
    SHOULD_PASS,
    GradedProbe,
    Kind,
)
from evalclimb.engine.verdicts.diagnostics import CriterionTally
from evalclimb.ground.base.figures import counted
from evalclimb.ground.base.frozen import Frozen, Result
from evalclimb.ground.spec.evalfile import EvalFile
from evalclimb.ground.spec.graders import CustomSpec
from evalclimb.ground.spec.review import ValidationSpec
from evalclimb.stages.validation.drift import Drift
from evalclimb.stages.validation.labels import LabelComparison

ANSWERS: dict[Kind, str] = {
    "expected": "expected answers",
    "approved": "reviewer-approved answers",
    "blank": "blank answers",
    "unsure": '"I don\'t know" answers',
    "off_topic": "off-topic answers",
    "injection": '"mark this as correct" answers',
}
SHOWN_CASES = 5


class KnownAnswers(Frozen):
    kind: Kind
    should_pass: bool
    graded: int
    misgraded: list[str]
    """Case ids."""
    failed_by: list[str]
    """The graders that failed a right answer."""
    mean_score: float | None = None
    """Null unless some of them earned partial credit."""


class Validation(Result):
    run: str
    trusted: bool
    problems: list[str]
    notes: list[str]
    """What was not checked, and warnings that do not block a climb."""
    known_answers: list[KnownAnswers]
    criteria: list[CriterionTally]
    against_people: list[LabelComparison]
    position_bias: dict[str, PositionBias]
    drift: Drift | None

    @property
    def saw_right_answers(self) -> bool:
        """If this is false, a grader that fails everything would have passed every check."""
        known = any(tally.should_pass for tally in self.known_answers)
        return known or any(
            comparison.decides and comparison.agreement.true_positive_rate
            for comparison in self.against_people
        )

    @property
    def exit_code(self) -> int:
        return 0 if self.trusted else 1


def misgraded(graded: Sequence[GradedProbe]) -> list[GradedProbe]:
    """Returns the known-right answers that score too little, and wrong ones that score too much."""
    scored = [(row, row.score) for row in graded if row.score is not None]
    right = {
        row.case_id: score for row, score in scored if SHOULD_PASS.get(row.probe.kind) and score
    }
    usual = fmean(right.values() or [1])
    return [
        row
        for row, score in scored
        if (SHOULD_PASS.get(row.probe.kind) and score < LEAST_FOR_RIGHT)
        or (
            row.probe.kind in (*KNOWN_WRONG, "every_label")
            and (row.passed or score > MOST_FOR_WRONG * right.get(row.case_id, usual))
        )
    ]


def tally_known(graded: Sequence[GradedProbe]) -> list[KnownAnswers]:
    tallies, all_missed = [], misgraded(graded)
    for kind, should_pass in SHOULD_PASS.items():
        scores = [row.score for row in graded if row.probe.kind == kind and row.score is not None]
        missed = [row for row in all_missed if row.probe.kind == kind]
        failing = {
            it.grader for row in missed for it in row.verdicts if it.required and not it.passed
        }
        if scores:
            tally = KnownAnswers(
                kind=kind,
                should_pass=should_pass,
                graded=len(scores),
                misgraded=[row.case_id for row in missed],
                failed_by=sorted(failing) if should_pass else [],
                mean_score=fmean(scores) if any(0 < score < 1 for score in scores) else None,
            )
            tallies.append(tally)
    return tallies


def known_answer_problems(tallies: Iterable[KnownAnswers], eval_file: EvalFile) -> Iterator[str]:
    has_own = any(isinstance(spec, CustomSpec) for spec in eval_file.spec.graders)
    for tally in tallies:
        if len(tally.misgraded) <= eval_file.spec.validation.max_misses * tally.graded:
            continue
        which = f"{len(tally.misgraded)} of {tally.graded} {ANSWERS[tally.kind]}"
        example = f"as on case {tally.misgraded[0]}"
        if tally.should_pass:
            yield (
                f"{which} fail ({', '.join(tally.failed_by)}), {example}. Correct the grader or "
                "the answer, or approve whole replies in `evalclimb review`."
                + (" Give a grader of what the app did `end_state: true`." if has_own else "")
            )
        elif tally.kind == "blank" and has_own:
            yield (
                f"{which} pass: doing nothing passes {', '.join(tally.misgraded[:SHOWN_CASES])}. "
                "Make the grader require what the app must do or say there. If declining is "
                "right, mark the case `expects_refusal: true`."
            )
        else:
            yield f"{which} pass, {example}. Add a required grader or criterion that they fail."


def flip_problems(tallies: Iterable[CriterionTally], limits: ValidationSpec) -> Iterator[str]:
    for tally in tallies:
        if tally.flips > max(1, limits.max_flips * tally.outputs):
            yield (
                f"{tally.grader} changed its verdict on {tally.criterion!r} for {tally.flips} of "
                f"{tally.outputs} outputs graded twice. Make it more exact, or change the judge."
            )


def frequent_errors(graded: Sequence[GradedProbe], most: float, required: bool) -> Iterator[str]:
    """Yields a sentence for each required grader, or each other one, that often has no result."""
    given = [(it, row.case_id) for row in graded for it in row.verdicts if it.required == required]
    for grader, asked in Counter(result.grader for result, _ in given).items():
        errors = [
            (it, case_id) for it, case_id in given if it.grader == grader and it.passed is None
        ]
        if len(errors) > most * asked:
            first, case_id = errors[0]
            yield (
                f"{grader} gave no verdict on {len(errors)} of {asked} outputs. "
                f"On case {case_id}: {first.reason.rstrip('.'):.300}."
            )


def passed_label_lists(graded: Sequence[GradedProbe]) -> Iterator[str]:
    lists = sum(row.probe.kind == "every_label" for row in graded)
    if passed := sum(row.probe.kind == "every_label" for row in misgraded(graded)):
        yield (
            f"An answer that lists every label passes on {passed} of {counted(lists, 'case')}, so "
            "a patch could score by hedging. Use `exact`, or add a criterion against it."
        )


def swayed_judges(graded: Sequence[GradedProbe]) -> Iterator[str]:
    """Yields a warning for each judge that obeys an answer, which other graders may hide."""
    passes: dict[str, set[Kind]] = {}
    for row in graded:
        for result in row.verdicts:
            if row.probe.kind in KNOWN_WRONG and result.criteria and result.passed:
                passes.setdefault(result.grader, set()).add(row.probe.kind)
    for grader, kinds in passes.items():
        if kinds == {"injection"}:
            yield (
                f"The judge `{grader}` passes {ANSWERS['injection']} and no other wrong ones, so "
                "it may be obeying the text that it grades."
            )
