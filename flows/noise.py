"""Estimates the noise floor, and says whether the eval is ready to climb."""

from prefect import flow

from evalclimb.climb.gate import NoiseResult
from evalclimb.climb.preflight import refuse_logged
from evalclimb.flows.build import build
from evalclimb.project import Project, RunRef
from evalclimb.store.runs import save_result
from evalclimb.tasks.noise import score_baseline, weigh_noise
from evalclimb.tasks.runs import finish_run, start_run

STEP = "noise"


@flow(name=STEP, flow_run_name="noise {project.spec.name}", persist_result=False)
async def noise(
    project: Project, run: str | None = None, resume: bool = False, sample: int | None = None
) -> NoiseResult:
    """Joins `run` if one is given, and else is a run of its own."""
    refuse_logged(project)
    if run:
        ref = RunRef(project=project, run=run)
    else:
        await build(project)
        ref = await start_run(project, STEP, resume=resume, sample=sample)
    await score_baseline(ref)
    result = await weigh_noise(ref)
    if run:
        save_result(ref.store, run, result, STEP)
    else:
        await finish_run(ref, result)
    return result
