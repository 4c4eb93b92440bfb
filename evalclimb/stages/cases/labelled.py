"""Makes people's labels on one criterion the cases of a climb of its judge."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from evalclimb.engine.dataset.admit import admit
from evalclimb.engine.dataset.case_sets import (
    CASES,
    STORED_CASES,
    StoredCase,
    latest_cases,
    purged_ids,
)
from evalclimb.engine.dataset.human_labels import HumanLabel, human_labels
from evalclimb.engine.dataset.tuned_labels import (
    LABELLED_FILE,
    TIES,
    LabelledOutput,
    label_splits,
    ties,
)
from evalclimb.engine.graders.grader import UngradableError
from evalclimb.engine.graders.material import later_attachments, shown, tagged
from evalclimb.engine.graders.probes import Probe
from evalclimb.engine.graders.specs import applies
from evalclimb.ground.base.case import SPLITS, Case, Split
from evalclimb.ground.base.errors import InputError, quoting_no_case
from evalclimb.ground.base.figures import counted
from evalclimb.ground.base.frozen import fingerprint
from evalclimb.ground.spec.evalfile import EvalFile
from evalclimb.ground.spec.judge_app import MET, NOT_MET, JudgeAppSpec
from evalclimb.ground.store.history import History
from evalclimb.ground.store.runs import JUDGE_CLIMB
from evalclimb.stages.cases.redaction.redactor import Redactor
from evalclimb.stages.cases.splits import assign_splits


def store_labels(eval_file: EvalFile, history: History, app: JudgeAppSpec) -> str:
    """Returns a case set that no build knows of. Groups keep the split of any earlier climb."""
    spec, purged = eval_file.spec, purged_ids(history.store)
    redactor = Redactor.of(spec.build)
    earlier = label_splits(history, history.runs(JUDGE_CLIMB))
    groups: dict[str, dict[str, Case]] = defaultdict(dict)
    had: dict[str, set[Split]] = defaultdict(set)
    admitted = list(admit(eval_file, history, latest_cases(history)))
    for label in human_labels(eval_file, history, admitted).get(app.name, ()):
        case, probe = label.case, Probe(kind="labelled", case=label.case, output=label.output)
        if not (applies(app.rubric, case) and probe.has_material(app.sees)):
            continue
        with suppress(UngradableError):
            labelled = _as_case(app, redactor, label)
            if purged.isdisjoint((labelled.id, case.id)):
                group = ties(case)[0]
                groups[group][labelled.id] = labelled
                had[group].update(earlier[tie] for tie in ties(case) if tie in earlier)
    settled = {group: min(splits, key=SPLITS.index) for group, splits in had.items() if splits}
    strata = {group: [case.expected for case in held.values()] for group, held in groups.items()}
    splits = assign_splits(strata, settled, spec.seed)
    cases = [
        case.model_copy(update={"split": splits[group]})
        for group, held in groups.items()
        for case in held.values()
    ]
    _require_both_labels(eval_file, app, cases)
    case_set = fingerprint(*sorted(cases, key=lambda case: case.id))
    if not len(history.store.arrow(CASES, case_set, ["id"])):
        rows = [StoredCase(**dict(case), case_set=case_set) for case in cases]
        history.store.append(STORED_CASES, rows, case_set)
    return case_set


def _as_case(app: JudgeAppSpec, redactor: Redactor, label: HumanLabel) -> Case:
    """Its input is what the judge is shown. Its `source` is the case, so that a purge finds it."""
    case, output = label.case, label.output
    seen = output.model_copy(update={"end_state": {}})  # no judge reads it, and it is not redacted
    clean = redactor.case(case.model_copy(update={"logged": seen, "later_turns": ()}))
    assert clean.logged
    labelled = LabelledOutput(case=clean.model_copy(update={"logged": None}), output=clean.logged)
    expected = MET if label.met else NOT_MET
    return Case(
        id=fingerprint(app.name, case.id, output),
        input=tagged(shown(labelled.case, labelled.output, app.sees)),
        attachments=(*case.all_attachments, *later_attachments(output, app.sees)),
        fixtures={LABELLED_FILE: labelled.model_dump_json(exclude_defaults=True)},
        expected=expected,
        source=case.id,
        group=fingerprint(ties(case)[0], expected),
        metadata={TIES: " ".join(ties(case))},
    )


def balanced(cases: Iterable[Case]) -> list[Case]:
    """Returns as many groups of each label in each split, so that one constant verdict scores half.

    Agreement on these is balanced accuracy: the mean of the true-positive and true-negative rates.
    """
    cases = list(cases)
    kept: set[str] = set()
    for split in SPLITS:
        met, not_met = (
            sorted({case.group for case in cases if (case.split, case.expected) == (split, label)})
            for label in (MET, NOT_MET)
        )
        kept.update(*zip(met, not_met, strict=False))
    return [case for case in cases if case.group in kept]


@quoting_no_case()
def _require_both_labels(eval_file: EvalFile, app: JudgeAppSpec, cases: list[Case]) -> None:
    if len({case.split for case in balanced(cases)}) < len(SPLITS):
        met = sum(case.expected == MET for case in cases)
        raise InputError(
            f"{eval_file.path}: the criterion {app.name!r} has "
            f"{counted(len(cases), 'label')}: {met:,} met and {len(cases) - met:,} not met. Train, "
            "held-out and sealed each need some of both. Label more outputs in `evalclimb review`, "
            "or give a file in validation.labels this `criterion`."
        )
