"""A night: take in new cases, check the judge, run afresh, and say what changed."""

import logging
from contextlib import suppress

from prefect.runtime import deployment

from evalclimb.engine.context.run_context import RunContext
from evalclimb.engine.graders.specs import judges
from evalclimb.engine.trials.run import LoadedRun
from evalclimb.engine.trials.score import Score
from evalclimb.flows.build import ingest
from evalclimb.ground.base.errors import EvalclimbError, InputError, ServiceError, quoting_no_case
from evalclimb.ground.store.runs import NIGHTLY, save_result
from evalclimb.presentation.presenter import worded
from evalclimb.presentation.steps import failure
from evalclimb.stages.monitor.history import load_watch, night_keys, stored_night, with_details
from evalclimb.stages.monitor.night import FAILURE, NightResult, failed_night
from evalclimb.stages.monitor.pins import pin_run
from evalclimb.stages.monitor.run_scores import RunScores
from evalclimb.stages.validation.drift import kept_set
from evalclimb.tasks.artifacts import write_report
from evalclimb.tasks.graders import check_drift, check_graders
from evalclimb.tasks.notify import announce
from evalclimb.tasks.roles import try_models
from evalclimb.tasks.runs import one_at_a_time, open_run
from evalclimb.tasks.score import score_stage
from evalclimb.tasks.step import StepResult, flow, step

log = logging.getLogger("evalclimb")

UNTRUSTED = "The judge fails `evalclimb validate`, so it cannot be checked for drift."


@flow("nightly", "night of {context.spec.name}")
async def nightly(context: RunContext, resume: bool = False) -> NightResult:
    """A night that fails is announced as inconclusive, so that silence always means steady."""
    run = None
    try:
        with one_at_a_time(context, "night"):
            cases: StepResult[object] = StepResult(None)
            if not resume:
                await _announce_if_killed(context)
                cases = await ingest(context)
            with open_run(context, NIGHTLY, resume) as run:
                night = await _night(run, cases)
    except Exception as error:
        next_step = error.next_step if run and isinstance(error, EvalclimbError) else None
        night = failed_night(run.id if run else None, failure(error), next_step)
        if run:
            with suppress(ServiceError):  # the store may be what failed
                run.save(night, FAILURE)
        if isinstance(error, InputError) or not isinstance(error, EvalclimbError):
            await announce(context, night)
            raise
        if str(error) not in failure(error):  # the result leaves out what may quote a case
            log.error("%s", error)
    await announce(context, night)
    return night


async def _announce_if_killed(context: RunContext) -> None:
    """No automation watches a night that a command started, so the next one tells of its death."""
    for last in [] if deployment.id else context.history.runs(NIGHTLY)[-1:]:
        if not stored_night(context.store, last.id):
            night = failed_night(last.id, f"{last.id} was stopped before it had a result.")
            save_result(context.store, last.id, night, FAILURE)
            await announce(context, night)


async def _night(run: LoadedRun, cases: StepResult[object]) -> NightResult:
    def as_run(scored: StepResult[list[Score]]) -> RunScores:
        return RunScores.of(run.id, run.panel, run.cases, scored.value)

    models = await try_models(run, cases)
    with quoting_no_case():
        watch, (first_keys, rerun_keys) = load_watch(run), night_keys(run)
    judge = await _check_judge(run, models)
    drift, notes = judge.value
    scored = await score_stage(run, judge, "night: run", first_keys)
    first, rerun = as_run(scored), None
    if not drift and watch.wants_rerun(first):
        rerun = as_run(await score_stage(run, scored, "night: rerun", rerun_keys))
    night = worded(watch.result(first, rerun, drift))
    if night.pinned:
        pin_run(run)
    night = with_details(night, run).model_copy(update={"notes": notes})
    return run.finish(night).model_copy(update={"report": await write_report(run)})


@step("check the judge")
async def _check_judge(
    run: LoadedRun, after: StepResult[object]
) -> StepResult[tuple[str | None, list[str]]]:
    """Returns how the judge has drifted, if so, and notes. Validation keeps a set to show it."""
    if judges(run.spec.graders) and not kept_set(run.context):
        validation = await check_graders(run, StepResult(None))
        return StepResult((None, [] if validation.value.trusted else [UNTRUSTED]))
    drift = await check_drift(run)
    return StepResult(
        (f"{drift}. See `evalclimb validate`." if drift and drift.drifted else None, [])
    )
