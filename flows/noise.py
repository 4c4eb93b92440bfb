"""Estimates the noise floor, and says whether the eval is ready to climb."""

from evalclimb.engine.context.run_context import RunContext
from evalclimb.flows.build import ingest
from evalclimb.stages.climb.noise import NoiseResult
from evalclimb.stages.climb.preflight import refuse_logged
from evalclimb.tasks.gates import noise_floor
from evalclimb.tasks.roles import try_models
from evalclimb.tasks.runs import open_run
from evalclimb.tasks.step import flow


@flow("noise", "noise {context.spec.name}")
async def noise(
    context: RunContext, resume: bool = False, sample: int | None = None
) -> NoiseResult:
    refuse_logged(context.eval_file)
    cases = await ingest(context)
    with open_run(context, "noise", resume, sample) as run:
        floor = await noise_floor(run, await try_models(run, cases))
        return run.finish(floor.value)
