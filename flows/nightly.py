"""A night: take in new cases, check the judge, run afresh, and say what changed."""

from prefect import flow

from evalclimb.errors import EvalclimbError, InputError
from evalclimb.flows.build import build
from evalclimb.flows.validate import validate
from evalclimb.graders.drift import kept_set
from evalclimb.graders.roster import judges
from evalclimb.models.spend import spent
from evalclimb.monitor.baselines import pin_run
from evalclimb.monitor.claim import claim
from evalclimb.monitor.history import load_watch, night_keys, nightly_spec
from evalclimb.monitor.night import NightResult, failed_night
from evalclimb.monitor.stored import NIGHTLY, scorecard
from evalclimb.project import Project, RunRef
from evalclimb.tasks.drift import check_drift
from evalclimb.tasks.notify import announce
from evalclimb.tasks.report import write_report
from evalclimb.tasks.runs import finish_run, start_run
from evalclimb.tasks.score import score

UNTRUSTED = "The judge fails `evalclimb validate`, so it cannot be checked for drift."


@flow(flow_run_name="night of {project.spec.name}")
async def nightly(project: Project, resume: bool = False) -> NightResult:
    """A night that fails is announced as inconclusive, so that silence always means steady."""
    try:
        with claim(project.store, "night"):
            night = await _night(project, resume)
    except EvalclimbError as error:
        night = failed_night(error)
        if isinstance(error, InputError):
            await announce(project, night)
            raise
    await announce(project, night)
    return night


async def _night(project: Project, resume: bool) -> NightResult:
    if not resume:
        await build(project)
    ref = await start_run(project, NIGHTLY, resume)
    watch, (first_keys, rerun_keys) = load_watch(ref), night_keys(ref)
    drift, notes = await _check_judge(ref)

    first, rerun = scorecard(ref, await score(ref, "night: run", first_keys, mend=resume)), None
    if not drift and watch.wants_rerun(first):
        rerun = scorecard(ref, await score(ref, "night: rerun", rerun_keys, mend=resume))

    extras = {"cost_usd": spent(ref.store, ref.run).usd, "notes": notes}
    night = watch.result(first, rerun, drift).model_copy(update=extras)
    if night.pinned:
        pin_run(ref.store, nightly_spec(project).baseline, ref.run)
    await finish_run(ref, night)
    return night.model_copy(update={"report": await write_report(ref)})


async def _check_judge(ref: RunRef) -> tuple[str | None, list[str]]:
    """How the judge has drifted, if so, and notes. Validation keeps the set that shows drift."""
    if judges(ref.project) and not kept_set(ref.project):
        trusted = (await validate(ref.project, run=ref.run)).trusted
        return None, [] if trusted else [UNTRUSTED]
    drift = await check_drift(ref)
    return f"{drift}. See `evalclimb validate`." if drift and drift.drifted else None, []
