"""A night: take in new cases, check the judge, run afresh, and say what changed."""

from contextlib import suppress

from prefect import flow
from prefect.runtime import deployment

from evalclimb.engine.context.run_context import RunContext
from evalclimb.engine.graders.specs import judges
from evalclimb.engine.trials.run import LoadedRun
from evalclimb.engine.trials.score import Score
from evalclimb.engine.trials.trial import TrialKey
from evalclimb.flows.build import build
from evalclimb.ground.base.errors import EvalclimbError, InputError, ServiceError
from evalclimb.ground.store.runs import NIGHTLY, save_result
from evalclimb.stages.monitor.compare import app_errors
from evalclimb.stages.monitor.history import load_watch, night_keys, stored_night
from evalclimb.stages.monitor.night import FAILURE, NightResult, failed_night, failure_reason
from evalclimb.stages.monitor.pins import pin_run
from evalclimb.stages.monitor.run_scores import RunScores
from evalclimb.stages.validation.drift import kept_set
from evalclimb.tasks.artifacts import write_report
from evalclimb.tasks.graders import check_drift, grader_gate
from evalclimb.tasks.notify import announce
from evalclimb.tasks.roles import try_roles
from evalclimb.tasks.runs import one_at_a_time, open_run
from evalclimb.tasks.score import score

UNTRUSTED = "The judge fails `evalclimb validate`, so it cannot be checked for drift."


@flow(flow_run_name="night of {context.spec.name}")
async def nightly(context: RunContext, resume: bool = False) -> NightResult:
    """A night that fails is announced as inconclusive, so that silence always means steady."""
    run = None
    try:
        with one_at_a_time(context.eval_file, context.store, "night"):
            if not resume:
                await _announce_if_killed(context)
                await build(context)
            with open_run(context, NIGHTLY, resume) as run:
                night = await _night(run)
    except Exception as error:
        night = failed_night(run.id if run else None, failure_reason(error))
        if run:
            with suppress(ServiceError):  # the store may be what failed
                run.save(failed_night(run.id, failure_reason(error, may_quote=False)), FAILURE)
        if isinstance(error, InputError) or not isinstance(error, EvalclimbError):
            await announce(context, night)
            raise
    await announce(context, night)
    return night


async def _announce_if_killed(context: RunContext) -> None:
    """No automation watches a night that a command started, so the next one tells of its death."""
    for last in [] if deployment.id else context.history.runs(NIGHTLY)[-1:]:
        if not stored_night(context.store, last.id):
            night = failed_night(last.id, f"{last.id} was stopped before it had a result.")
            save_result(context.store, last.id, night, FAILURE)
            await announce(context, night)


async def _night(run: LoadedRun) -> NightResult:
    async def scored(label: str, keys: list[TrialKey]) -> RunScores:
        scores = await score(run, label, keys, again=Score.is_mendable)
        return RunScores.of(run.id, run.panel, run.cases, scores)

    await try_roles(run.context)
    watch, (first_keys, rerun_keys) = load_watch(run), night_keys(run)
    drift, notes = await _check_judge(run)
    first, rerun = await scored("night: run", first_keys), None
    if not drift and watch.wants_rerun(first):
        rerun = await scored("night: rerun", rerun_keys)
    night = watch.result(first, rerun, drift)
    if night.pinned:
        pin_run(run)
    errors = app_errors(run, night.app_failures)
    night = night.model_copy(update={"cost_usd": run.spend.usd, "notes": notes, "errors": errors})
    return run.finish(night).model_copy(update={"report": await write_report(run)})


async def _check_judge(run: LoadedRun) -> tuple[str | None, list[str]]:
    """Returns how the judge has drifted, if so, and notes. Validation keeps a set to show it."""
    if judges(run.spec.graders) and not kept_set(run.context):
        return None, [] if (await grader_gate(run)).trusted else [UNTRUSTED]
    drift = await check_drift(run)
    return f"{drift}. See `evalclimb validate`." if drift and drift.drifted else None, []
