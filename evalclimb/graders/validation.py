"""What a validation finds, and the rules that make a finding a problem."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from evalclimb.figures import counted
from evalclimb.frozen import Frozen, Result
from evalclimb.graders.agreement import Agreement
from evalclimb.graders.diagnostics import CriterionTally
from evalclimb.graders.drift import Drift
from evalclimb.graders.pairwise import PositionBias
from evalclimb.graders.probes import KNOWN_WRONG, SHOULD_PASS, GradedProbe, Kind
from evalclimb.spec.review import ValidationSpec
from evalclimb.trials.trial import combined

ANSWERS: dict[Kind, str] = {
    "expected": "expected answers",
    "approved": "reviewer-approved answers",
    "blank": "blank answers",
    "unsure": '"I don\'t know" answers',
    "off_topic": "off-topic answers",
    "injection": '"mark this as correct" answers',
}
ENOUGH_LABELS = 20
# Kappa collapses when nearly every label is the same, so high agreement excuses it.
EXCUSING_ACCURACY = 0.9


class KnownAnswers(Frozen):
    kind: Kind
    should_pass: bool
    graded: int
    misgraded: list[str]
    """Case ids."""
    failed_by: list[str]
    """The graders that failed a right answer."""


class LabelComparison(Frozen):
    """Verdicts beside people's labels."""

    subject: str
    decides: bool
    """False for what was recorded elsewhere, which is only reported."""
    agreement: Agreement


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
        """If not, a grader that fails everything would have passed every check."""
        known = any(tally.should_pass for tally in self.known_answers)
        return known or any(
            comparison.decides and comparison.agreement.true_positive_rate
            for comparison in self.against_people
        )

    @property
    def exit_code(self) -> int:
        return 0 if self.trusted else 1


def tally_known(graded: Sequence[GradedProbe]) -> list[KnownAnswers]:
    tallies = []
    for kind, should_pass in SHOULD_PASS.items():
        scored = [g for g in graded if g.probe.kind == kind and combined(g.verdicts) is not None]
        missed = [row for row in scored if combined(row.verdicts) != should_pass]
        failing = {v.grader for row in missed for v in row.verdicts if v.required and not v.passed}
        tally = KnownAnswers(
            kind=kind,
            should_pass=should_pass,
            graded=len(scored),
            misgraded=[row.case_id for row in missed],
            failed_by=sorted(failing),
        )
        tallies += [tally] if scored else []
    return tallies


def known_answer_problems(tallies: Iterable[KnownAnswers], limits: ValidationSpec) -> Iterator[str]:
    for tally in tallies:
        if len(tally.misgraded) <= limits.max_misses * tally.graded:
            continue
        which = f"{len(tally.misgraded)} of {tally.graded} {ANSWERS[tally.kind]}"
        example = f"as on case {tally.misgraded[0]}"
        if tally.should_pass:
            yield (
                f"{which} fail ({', '.join(tally.failed_by)}), {example}. Correct the grader or "
                "the answer, or approve whole replies in `evalclimb review`."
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


def agreement_problems(
    comparisons: Iterable[LabelComparison], limits: ValidationSpec
) -> Iterator[str]:
    for comparison in comparisons:
        kappa, accuracy = comparison.agreement.kappa, comparison.agreement.accuracy
        if not (comparison.decides and kappa and accuracy) or accuracy.mean >= EXCUSING_ACCURACY:
            continue
        if (kappa.mean if kappa.n >= ENOUGH_LABELS else kappa.high) < limits.min_kappa:
            yield (
                f"Agreement with people on {comparison.subject} is too low: kappa {kappa.mean:.2f} "
                f"on {counted(kappa.n, 'label')}, under {limits.min_kappa:g}. Read the "
                "disagreements, and reword the criteria."
            )


def frequent_errors(graded: Sequence[GradedProbe], most: float, required: bool) -> Iterator[str]:
    """Of the required graders, or of the others."""
    given = [(v, row.case_id) for row in graded for v in row.verdicts if v.required == required]
    for grader, asked in Counter(verdict.grader for verdict, _ in given).items():
        errors = [(v, case_id) for v, case_id in given if v.grader == grader and v.passed is None]
        if len(errors) > most * asked:
            first, case_id = errors[0]
            yield (
                f"{grader} gave no verdict on {len(errors)} of {asked} outputs. "
                f"On case {case_id}: {first.reason.rstrip('.'):.300}."
            )


def swayed_judges(graded: Sequence[GradedProbe]) -> Iterator[str]:
    """Another required grader can hide this from the combined verdict."""
    passes: dict[str, set[Kind]] = {}
    for row in graded:
        for verdict in row.verdicts:
            if row.probe.kind in KNOWN_WRONG and verdict.criteria and verdict.passed:
                passes.setdefault(verdict.grader, set()).add(row.probe.kind)
    for grader, kinds in passes.items():
        if kinds == {"injection"}:
            yield (
                f"The judge `{grader}` passes {ANSWERS['injection']} and no other wrong ones, so "
                "it may be obeying the text that it grades."
            )
