"""Starts or resumes a run, and keeps any other process from working on it."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager

from prefect.runtime import flow_run
from pydantic import JsonValue

from evalclimb.engine.context.run_context import RunContext
from evalclimb.engine.dataset.admit import admit, gradable
from evalclimb.engine.dataset.case_sets import is_reread, latest_case_set, load_cases
from evalclimb.engine.graders.specs import GRADERS
from evalclimb.engine.models.batches import BATCH, open_submissions, submissions
from evalclimb.engine.trials.harness import (
    CASES,
    changes,
    conditions_of,
    harness_of,
    with_code_kept,
)
from evalclimb.engine.trials.judge_app import judge_app
from evalclimb.engine.trials.open_files import within_open_file_limit
from evalclimb.engine.trials.run import LoadedRun, sample_cases, save_run_cases
from evalclimb.engine.trials.runner import batched_roles
from evalclimb.engine.trials.score import read_scores, retryable
from evalclimb.ground.base.case import Case
from evalclimb.ground.base.errors import InputError, quoting_no_case
from evalclimb.ground.base.frozen import now
from evalclimb.ground.spec.judge_app import JudgeAppSpec, judge_eval
from evalclimb.ground.store.runs import (
    JUDGE_CLIMB,
    NIGHTLY,
    RUNS,
    Run,
    is_finished,
    new_run_id,
    save_variant,
)
from evalclimb.ground.store.store import Store
from evalclimb.stages.cases.builder import unseal_for_good
from evalclimb.stages.cases.labelled import balanced
from evalclimb.stages.climb.preflight import (
    CHOICES,
    Approve,
    Choices,
    check_settings,
    choose_settings,
    climb_command,
)
from evalclimb.stages.climb.sealed import SEALED, Sealed
from evalclimb.stages.monitor.case_filter import CaseFilter, filter_of
from evalclimb.stages.monitor.compare import side_runs
from evalclimb.tasks.publisher import note_run

log = logging.getLogger("evalclimb")
Choose = Callable[[Iterable[Case]], Iterable[Case]]
"""Picks a new run's cases, before any sample is drawn from them."""


def one_at_a_time(context: RunContext, job: str) -> AbstractContextManager[None]:
    """Refuses a second climb or night of one eval. A killed one blocks nothing."""
    name = f"Another {job} of {context.spec.name} ({context.eval_file.path.name})"
    return _claimed(context.store, name)


@contextmanager
def _claimed(store: Store, name: str) -> Iterator[None]:
    with ExitStack() as stack:
        with quoting_no_case():
            stack.enter_context(store.claim(name))
        yield


@contextmanager
def open_run(
    context: RunContext,
    command: str,
    resume: bool = False,
    sample: int | None = None,
    options: dict[str, JsonValue] | None = None,
    choose: Choose = lambda cases: cases,
) -> Iterator[LoadedRun]:
    """Yields a new run or the latest unfinished one, which two processes would pay for twice."""
    run = start_run(context, command, resume, sample, options, choose)
    note_run(run.id)
    with closing(run.context.snapshot), _claimed(run.store, run.id):
        context.budget.runs.update([run.id, *side_runs(run.history)[run.id]])
        yield run


@contextmanager
def claim_climb(
    context: RunContext,
    resume: bool,
    approve: Approve | None,
    overrides: dict[str, JsonValue] | None,
    judge: str | None,
) -> Iterator[tuple[RunContext, Choices]]:
    """Yields the context with a climb's choices applied and checked, and bars a second climb."""
    with quoting_no_case():
        command = climb_command(judge)
        choices = choose_settings(context.history, command, overrides or {}, approve, resume)
        climbed = context = choices.applied(context)
        if judge is not None:
            if choices.overrides.get("objective", "quality") != "quality":
                raise InputError("A judge is climbed for quality alone. Leave the objective out.")
            app = judge_app(context.eval_file, judge)
            climbed = context.with_spec(judge_eval(context.spec, app))
        check_settings(climbed)
    with one_at_a_time(context, "climb"):
        yield context, choices


@contextmanager
def open_climb(
    context: RunContext, choices: Choices, resume: bool, sample: int | None
) -> Iterator[LoadedRun]:
    app, seed = context.spec.app, context.spec.seed
    options: dict[str, JsonValue] = {"overrides": choices.overrides}
    opened = open_run(context, "climb", resume, sample, options)
    if isinstance(app, JudgeAppSpec):
        options["criterion"] = app.name
        opened = open_run(
            context,
            JUDGE_CLIMB,
            resume,
            sample,
            options,
            lambda cases: balanced(sample_cases(cases, sample, seed)),
        )
    with opened as run:
        if choices != Choices.of(run.store, run.record):
            run.save(choices, CHOICES)
        yield run


def start_run(
    context: RunContext,
    command: str,
    resume: bool = False,
    sample: int | None = None,
    options: dict[str, JsonValue] | None = None,
    choose: Choose = lambda cases: cases,
) -> LoadedRun:
    """Also continues a run that Prefect is retrying, or the same command's batches."""
    store, runs = context.store, context.history.runs(command)
    app = context.spec.app
    case_set = app.labelled if isinstance(app, JudgeAppSpec) else latest_case_set(context.history)
    context = with_code_kept(within_open_file_limit(context))
    harness = harness_of(context, case_set)
    options = {"sample": sample, **(options or {})}
    if context.spec.batch and command in ("run", NIGHTLY) and batched_roles(context.eval_file):
        options[BATCH] = True

    def is_own(run: Run) -> bool:
        if flow_run.id and run.flow_run == flow_run.id:
            return True
        is_repeated = (
            BATCH in options and run.options == options and not changes(run.harness, harness)
        )
        return is_repeated and _has_batches_to_use(context, run)

    # A run that serves another is never made twice, or a resume would give the app a second chance.
    for earlier in runs if "beside" in options else ():
        if earlier.options == options:
            return _resumed(LoadedRun(context, earlier.id), harness)
    candidates = runs if resume else list(filter(is_own, runs))
    if command == NIGHTLY:  # an older night would announce its old answers as tonight's
        candidates = [night for night in runs[-1:] if night in candidates]
    sides = side_runs(context.history) if candidates else {}
    for earlier in reversed(candidates):
        if _is_unfinished(store, earlier, sides[earlier.id]):
            _refuse_other_flags(earlier, options)
            return _resumed(LoadedRun(context, earlier.id), harness)
    if resume and runs:
        with quoting_no_case():
            raise InputError(
                f"There is no unfinished {command} to resume.", next_step="start_afresh"
            )

    run = Run(
        id=new_run_id(command),
        command=command,
        name=context.spec.name,
        eval_file=context.eval_file.path.name,
        started_at=now(),
        case_set=case_set,
        baseline=context.baseline().id,
        harness=harness,
        options=options,
        flow_run=flow_run.id,
        conditions=conditions_of(context),
    )
    cases = admit(context.eval_file, context.history, load_cases(store, case_set))
    if command != "draft":  # it looks for graders that suit the cases
        cases = gradable(context.eval_file, cases)
    if context.spec.climb.proof == "confirm":
        unseal_for_good(context.history, case_set)
    save_run_cases(store, run.id, sample_cases(choose(cases), sample, context.spec.seed))
    save_variant(store, run.id, context.baseline())
    store.append(RUNS, [run], run.id)  # last, so that a run which exists is whole
    return LoadedRun(context, run.id)


def _has_batches_to_use(context: RunContext, run: Run) -> bool:
    """A run may have died between two batches. A night that did so says nothing of tonight."""
    context = context.for_run(run.id)
    was_stopped = run.command != NIGHTLY and not is_finished(context.store, run.id)
    return bool(submissions(context) if was_stopped else open_submissions(context))


@quoting_no_case()
def _refuse_other_flags(run: Run, options: dict[str, JsonValue]) -> None:
    """A resumed run goes on as it began, which must not cost more than the flags ask for."""
    if BATCH in options and BATCH not in run.options:
        raise InputError(
            f"Cannot resume {run.id} in batches, as it began without them. "
            "Switch `batch` off to go on.",
            next_step="start_afresh",
        )
    if options.get("filter"):
        asked, had = CaseFilter.model_validate(options["filter"]), filter_of(run)
        # By now, `failed` names the run that is being resumed.
        if not had or (asked.cases, asked.tags) != (had.cases, had.tags):
            raise InputError(
                f"Cannot resume {run.id} with this filter, as it runs {had or 'all the cases'}. "
                "Leave the filter out to go on.",
                next_step="start_afresh",
            )


def _is_unfinished(store: Store, run: Run, sides: list[str]) -> bool:
    """A plain run can still fill its own gaps and its gate's. A sealed climb's result stands."""
    if run.command != "run":
        return not is_finished(store, run.id)
    parts = (run.id, *sides)
    return any(not is_finished(store, id_) or retryable(read_scores(store, id_)) for id_ in parts)


@quoting_no_case()
def _resumed(run: LoadedRun, harness: dict[str, str]) -> LoadedRun:
    sealed = run.result(Sealed, SEALED)
    # A grader that failed on sealed trials may be fixed: then all of those are graded anew.
    graders_will_do = not run.has_other_graders or (sealed and not sealed.is_settled)
    changed = changes(run.record.harness, harness)
    has_labels = run.record.command == JUDGE_CLIMB  # people may go on labelling meanwhile
    if has_labels or is_reread(run.store, run.record.case_set, harness[CASES]):
        changed = [name for name in changed if name != CASES]  # the run keeps its own cases
    if run.variants[run.baseline].id != run.baseline:
        raise InputError(
            f"Cannot resume {run.id}: the app's files quoted a case, and a purge has taken that "
            "out of the run's copy of them.",
            next_step="start_afresh",
        )
    if changed := [name for name in changed if not (name == GRADERS and graders_will_do)]:
        by_hand = run.context.by_hand
        raise InputError(
            f"Cannot resume {run.id}. These have changed since: {', '.join(changed)}. "
            f"Change them back to go on{', or name a new workspace' if by_hand else ''}.",
            {"changed": changed},
            None if by_hand else "start_afresh",
        )
    log.info("Resuming %s.", run.id)
    return run
