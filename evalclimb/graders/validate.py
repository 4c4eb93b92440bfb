"""Validation: probe the graders, then weigh what they said."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from evalclimb.cases.case import Case
from evalclimb.figures import counted
from evalclimb.graders import labels, people, validation
from evalclimb.graders.ask_app import freeze_outputs, sample_outputs
from evalclimb.graders.diagnostics import constant_criteria, tally_criteria
from evalclimb.graders.drift import Drift, keep_set, kept_set
from evalclimb.graders.label_files import LabelRow, read_labels
from evalclimb.graders.pairwise import position_bias_by_grader
from evalclimb.graders.probes import (
    KNOWN_WRONG,
    SHOULD_PASS,
    GradedProbe,
    cases_to_probe,
    is_free,
    known_probes,
)
from evalclimb.graders.probing import grade_probes
from evalclimb.graders.roster import eval_roster, judge_warnings, judges, require_graders
from evalclimb.graders.validation import KnownAnswers, LabelComparison, Validation
from evalclimb.project import Project, RunRef
from evalclimb.review.answers import OVERALL
from evalclimb.spec.graders import RubricSpec
from evalclimb.spec.review import LabelsSpec
from evalclimb.trials.trial import combined

log = logging.getLogger("evalclimb")
LabelFiles = Sequence[tuple[LabelsSpec, list[LabelRow]]]


async def validate_graders(
    ref: RunRef, cases: Sequence[Case], accept_drift: bool = False
) -> Validation:
    """Sealed cases are never graded. Calls that this run has paid for are not made again."""
    project = ref.project
    require_graders(project, cases)
    files = [(spec, read_labels(project, spec)) for spec in project.spec.validation.labels]
    to_grade = [row for spec, rows in files if not spec.recorded for row in rows]
    labelled = labels.from_reviews(project, cases) + labels.from_rows(to_grade, cases)
    approved = [item.probe for item in labelled if item.probe.kind == "approved"]
    labelled = labels.within_limit(project, labelled)
    real = await sample_outputs(ref, cases_to_probe(project, cases)) if judges(project) else {}
    probes = known_probes(project, cases, real, approved) + [item.probe for item in labelled]
    kept = None if accept_drift else kept_set(project)

    probed = {probe.case.id for probe in probes if probe.kind not in ("labelled", "pair")}
    await freeze_outputs(ref, [case for case in cases if case.id in probed])
    graded = await grade_probes(ref, probes + (kept.probes if kept else []))

    current = {probe.id: graded[probe.id] for probe in probes}
    _show_misgraded(current, labelled)
    result = _weigh(ref, current, labelled, files, kept.drift(graded) if kept else None)
    if result.trusted and not kept and not is_free(project):
        keep_set(ref, list(current))
    return result


def _show_misgraded(graded: Mapping[str, GradedProbe], labelled: Sequence[labels.Labelled]) -> None:
    """One of each kind, and a few labelled ones. They are logged, as no result holds case text."""
    wanted = {item.probe.id: item.labels.get(OVERALL) for item in labelled}
    shown: Counter[str] = Counter()
    for probe_id, row in graded.items():
        probe, passed = row.probe, combined(row.verdicts)
        right = wanted.get(probe_id, SHOULD_PASS.get(probe.kind))
        if None in (passed, right) or passed == right:
            continue
        shown[probe.kind] += 1
        if shown[probe.kind] <= (1 if probe.kind in KNOWN_WRONG else 3):
            why = "; ".join(v.reason for v in row.verdicts if v.required and not v.passed)
            log.info(
                "Wrongly %s on case %s: %.100r -> %.100r. %.300s",
                "passed" if passed else "failed",
                *(probe.case.id, probe.case.input, probe.output.answer, why),
            )


def _weigh(
    ref: RunRef,
    graded: Mapping[str, GradedProbe],
    labelled: Sequence[labels.Labelled],
    files: LabelFiles,
    drift: Drift | None,
) -> Validation:
    project, rows = ref.project, list(graded.values())
    limits, max_unscored = project.spec.validation, project.spec.faults.max_unscored
    known = validation.tally_known(rows)
    criteria = tally_criteria(verdict for row in rows for verdict in row.verdicts)
    comparisons = people.compare_graders(labelled, graded, eval_roster(project))
    problems = [
        *validation.frequent_errors(rows, max_unscored, required=True),
        *validation.known_answer_problems(known, limits),
        *validation.flip_problems(criteria, limits),
        *validation.agreement_problems(comparisons, limits),
    ]
    if drift and drift.drifted:
        problems.append(
            f"The graders have drifted: {drift}. Earlier scores no longer compare. If today's "
            "verdicts are right, run `evalclimb validate --accept-drift`."
        )
    notes = [
        *judge_warnings(project),
        *_unchecked(project, known, comparisons),
        *(d.message for d in constant_criteria(criteria)),
        *validation.frequent_errors(rows, max_unscored, required=False),
        *validation.swayed_judges(rows),
        *_unmatched(files),
    ]
    bias = position_bias_by_grader(verdict for row in rows for verdict in row.verdicts)
    for spec, file_rows in files:
        comparisons += people.compare_recorded(spec, file_rows)
        if recorded := people.recorded_bias(file_rows):
            bias[f"{spec.path}: recorded verdicts"] = recorded
    return Validation(
        run=ref.run,
        trusted=not problems,
        problems=problems,
        notes=notes,
        known_answers=known,
        criteria=criteria,
        against_people=comparisons,
        position_bias=bias,
        drift=drift,
    )


def _unchecked(
    project: Project, known: Sequence[KnownAnswers], comparisons: Sequence[LabelComparison]
) -> Iterator[str]:
    if not any(tally.should_pass for tally in known):
        yield (
            "Known-right answers: unchecked. No expected or reviewer-approved answer could be put "
            "to the required graders. Approve some replies in `evalclimb review`."
        )
    if all(tally.should_pass for tally in known):
        yield "Known-wrong answers: unchecked. None could be graded on the sampled cases."
    if judges(project) and not comparisons:
        yield "The judge is unchecked against people. Label some outputs in `evalclimb review`."
    for name, spec in eval_roster(project).items():
        if isinstance(spec, RubricSpec) and spec.is_local:
            yield f"The judge `{name}` is deterministic, so grading twice tells nothing."


def _unmatched(files: LabelFiles) -> Iterator[str]:
    for spec, rows in files:
        if unmatched := [row.place for row in rows if spec.recorded and not row.recorded]:
            rows_left_out = counted(len(unmatched), "row")
            yield f"No recorded verdict matches {rows_left_out} of labels, such as {unmatched[0]}."
