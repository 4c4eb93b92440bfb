"""Outputs that people have labelled, on the review page or in the files of `validation.labels`."""

from collections.abc import Sequence
from dataclasses import dataclass

from evalclimb.cases.case import Case
from evalclimb.conversation import Message, Output
from evalclimb.frozen import fingerprint
from evalclimb.graders.label_files import LabelRow
from evalclimb.graders.probes import Kind, Probe, is_free
from evalclimb.graders.text import normalise
from evalclimb.project import Project
from evalclimb.review.answers import OVERALL, REVIEWS, by_question, majority
from evalclimb.review.outputs import load_outputs


@dataclass(frozen=True)
class Labelled:
    place: str
    probe: Probe
    labels: dict[str, bool]
    """By the text of a criterion, or `OVERALL`. For a pair, whether the answer beat its rival."""


def from_reviews(project: Project, cases: Sequence[Case]) -> list[Labelled]:
    """The first few outputs that no reviewer faulted are known-right answers too."""
    outputs = load_outputs(project.store)
    unsealed = {case.id: case for case in cases if case.split != "sealed"}
    labels: dict[str, dict[str, bool]] = {}
    faulted = set()
    for (case_id, output, criterion), reviews in by_question(project.store.read(REVIEWS)).items():
        if output in outputs and case_id in unsealed:
            faulted |= {output for review in reviews if not review.verdict}
            if agreeing := majority(reviews):
                labels.setdefault(output, {})[criterion] = bool(agreeing[0].verdict)
    approved = sorted(key for key in labels if OVERALL in labels[key] and key not in faulted)
    approved = approved[: project.spec.validation.cases]
    return [
        Labelled(
            place=outputs[key].case_id,
            probe=Probe(
                kind="approved" if key in approved else "labelled",
                case=unsealed[outputs[key].case_id],
                output=outputs[key].output,
            ),
            labels=labels[key],
        )
        for key in labels
    ]


def from_rows(rows: Sequence[LabelRow], cases: Sequence[Case]) -> list[Labelled]:
    """A row whose input is a case's takes that case's answer and tags; a sealed one is dropped."""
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


def within_limit(project: Project, labelled: Sequence[Labelled]) -> list[Labelled]:
    """A seeded sample of `max_labels`, if grading costs anything."""
    order = sorted(labelled, key=lambda item: fingerprint(project.spec.seed, item.probe.id))
    return order if is_free(project) else order[: project.spec.validation.max_labels]
