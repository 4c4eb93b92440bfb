"""Estimates the noise floor, and says whether the eval is ready to climb."""

from prefect import flow

from evalclimb.flows.build import build
from evalclimb.ground.spec.project import Project
from evalclimb.stages.climb.noise import NoiseResult
from evalclimb.stages.climb.preflight import refuse_logged
from evalclimb.tasks.gates import measure_noise
from evalclimb.tasks.roles import try_roles
from evalclimb.tasks.runs import open_run


@flow(name="noise", flow_run_name="noise {project.spec.name}", persist_result=False)
async def noise(project: Project, resume: bool = False, sample: int | None = None) -> NoiseResult:
    refuse_logged(project)
    await build(project)
    with open_run(project, "noise", resume, sample) as run:
        await try_roles(run.ref)
        return run.finish(await measure_noise(run))
