"""Estimates the noise floor, and says whether the eval is ready to climb."""

from prefect import flow

from evalclimb.engine.context.run_context import RunContext
from evalclimb.flows.build import build
from evalclimb.stages.climb.noise import NoiseResult
from evalclimb.stages.climb.preflight import refuse_logged
from evalclimb.tasks.gates import measure_noise
from evalclimb.tasks.roles import try_roles
from evalclimb.tasks.runs import open_run


@flow(name="noise", flow_run_name="noise {context.spec.name}", persist_result=False)
async def noise(
    context: RunContext, resume: bool = False, sample: int | None = None
) -> NoiseResult:
    refuse_logged(context.eval_file)
    await build(context)
    with open_run(context, "noise", resume, sample) as run:
        await try_roles(run.context)
        return run.finish(await measure_noise(run))
