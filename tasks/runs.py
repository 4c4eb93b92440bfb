"""Starts or resumes a run, and keeps any other process from working on it."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager

from prefect.runtime import flow_run
from pydantic import JsonValue

from evalclimb.engine.dataset.admit import admit, gradable
from evalclimb.engine.dataset.case_sets import is_reread, latest_case_set, load_cases
from evalclimb.engine.graders.specs import GRADERS
from evalclimb.engine.models.batches import BATCH, open_submissions, submissions
from evalclimb.engine.models.ledger import share_budget
from evalclimb.engine.trials.harness import CASES, changes, harness_of, with_code_kept
from evalclimb.engine.trials.pace import within_open_file_limit
from evalclimb.engine.trials.run import LoadedRun, sample_cases, save_run_cases
from evalclimb.engine.trials.runner import batched_roles
from evalclimb.engine.trials.score import read_scores
from evalclimb.ground.base.case import Case
from evalclimb.ground.base.errors import InputError
from evalclimb.ground.base.frozen import now
from evalclimb.ground.spec.project import Project, RunRef
from evalclimb.ground.store.claim import claim
from evalclimb.ground.store.runs import NIGHTLY, RUNS, Run, is_finished, new_run_id, save_variant
from evalclimb.stages.cases.builder import unseal_for_good
from evalclimb.stages.climb.sealed import SEALED, Sealed
from evalclimb.stages.monitor.case_filter import CaseFilter, filter_of

log = logging.getLogger("evalclimb")
Choose = Callable[[Iterable[Case]], Iterable[Case]]
"""Picks a new run's cases, before any sample is drawn from them."""


def one_at_a_time(project: Project, job: str) -> AbstractContextManager[None]:
    """Refuses a second climb or night of one eval. A killed one blocks nothing."""
    return claim(project.store, f"Another {job} of {project.spec.name} ({project.path.name})")


@contextmanager
def open_run(
    project: Project,
    command: str,
    resume: bool = False,
    sample: int | None = None,
    options: dict[str, JsonValue] | None = None,
    choose: Choose = lambda cases: cases,
) -> Iterator[LoadedRun]:
    """Yields a new run or the latest unfinished one, which two processes would pay for twice."""
    run = start_run(project, command, resume, sample, options, choose)
    with claim(run.store, run.id):
        share_budget(run.id)
        yield run


def start_run(
    project: Project,
    command: str,
    resume: bool = False,
    sample: int | None = None,
    options: dict[str, JsonValue] | None = None,
    choose: Choose = lambda cases: cases,
) -> LoadedRun:
    """Also continues a run that Prefect is retrying, or the same command's batches."""
    store, case_set, runs = project.store, latest_case_set(project), project.runs(command)
    project = with_code_kept(within_open_file_limit(project))
    harness = harness_of(project, case_set)
    options = {"sample": sample, **(options or {})}
    if project.spec.batch and command in ("run", NIGHTLY) and batched_roles(project):
        options[BATCH] = True

    def is_own(run: Run) -> bool:
        if flow_run.id and run.flow_run == flow_run.id:
            return True
        is_repeated = BATCH in run.options and (run.options, run.harness) == (options, harness)
        return is_repeated and _has_batches_to_use(project, run)

    for earlier in reversed(runs if resume else list(filter(is_own, runs))):
        if _is_unfinished(project, earlier):
            _refuse_other_flags(earlier, options)
            return _resumed(LoadedRun(project, earlier.id), harness)
    if resume and runs:
        raise InputError(f"There is no unfinished {command} to resume. Leave out --resume.")

    run = Run(
        id=new_run_id(command),
        command=command,
        name=project.spec.name,
        eval_file=project.path.name,
        started_at=now(),
        case_set=case_set,
        baseline=project.baseline().id,
        harness=harness,
        options=options,
        flow_run=flow_run.id,
    )
    cases = admit(project, load_cases(store, case_set))
    if command != "draft":  # it looks for graders that suit the cases
        cases = gradable(project, cases)
    if project.spec.climb.proof == "confirm":
        unseal_for_good(project, case_set)
    save_run_cases(store, run.id, sample_cases(choose(cases), sample, project.spec.seed))
    save_variant(store, run.id, project.baseline())
    store.append(RUNS, [run], run.id)  # last, so that a run which exists is whole
    return LoadedRun(project, run.id)


def _has_batches_to_use(project: Project, run: Run) -> bool:
    """A run may have died between two batches. A night that did so says nothing of tonight."""
    ref = RunRef(project=project, run=run.id)
    was_stopped = run.command != NIGHTLY and not is_finished(project.store, run.id)
    return bool(submissions(ref) if was_stopped else open_submissions(ref))


def _refuse_other_flags(run: Run, options: dict[str, JsonValue]) -> None:
    """A resumed run goes on as it began, which must not cost more than the flags ask for."""
    if BATCH in options and BATCH not in run.options:
        raise InputError(
            f"Cannot resume {run.id} in batches, as it began without them. "
            "Leave out --batch and `batch: true`, or start afresh without --resume."
        )
    if options.get("filter"):
        asked, had = CaseFilter.model_validate(options["filter"]), filter_of(run)
        # By now, --failed names the run that is being resumed.
        if not had or (asked.cases, asked.tags) != (had.cases, had.tags):
            raise InputError(
                f"Cannot resume {run.id} with this filter, as it runs {had or 'all the cases'}. "
                "Leave out the filter, or start afresh without --resume."
            )


def _is_unfinished(project: Project, run: Run) -> bool:
    if not is_finished(project.store, run.id):
        return True
    # A plain run can still fill its gaps. A climb's result, once sealed, stands.
    scores = read_scores(project.store, run.id).values() if run.command == "run" else ()
    return any(score.is_worth_resuming() for score in scores)


def _resumed(run: LoadedRun, harness: dict[str, str]) -> LoadedRun:
    sealed = run.result(Sealed, SEALED)
    # A grader that failed on sealed trials may be mended: then all of those are graded anew.
    graders_will_do = not run.has_other_graders or (sealed and not sealed.is_settled)
    changed = changes(run.record.harness, harness)
    if is_reread(run.store, run.record.case_set, harness[CASES]):
        changed = [name for name in changed if name != CASES]  # the run keeps its own cases
    if changed := [name for name in changed if not (name == GRADERS and graders_will_do)]:
        afresh = "in a new workspace" if run.project.by_hand else "without --resume"
        raise InputError(
            f"Cannot resume {run.id}. These have changed since: {', '.join(changed)}. "
            f"Change them back, or start afresh {afresh}.",
            {"changed": changed},
        )
    log.info("Resuming %s.", run.id)
    return run
