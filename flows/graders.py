"""The flows that work on an eval's graders: draft them, validate them, and apply changed ones."""

from pathlib import Path

from prefect import flow

from evalclimb.engine.context.run_context import RunContext
from evalclimb.flows.build import build
from evalclimb.ground.spec.section import ModelSpec
from evalclimb.stages.monitor.regrade import RegradeResult, choose_runs, regrade_runs
from evalclimb.stages.validation.drafting import DraftResult
from evalclimb.stages.validation.findings import Validation
from evalclimb.tasks.graders import check_graders, draft_graders
from evalclimb.tasks.runs import open_run
from evalclimb.tasks.step import step


@flow(name="draft", flow_run_name="draft {context.spec.name}")
async def draft(context: RunContext, model: ModelSpec, sample: int, file: Path) -> DraftResult:
    """Drafts graders from the failures in train transcripts."""
    await build(context)
    with open_run(context, "draft") as run:
        return run.finish(await draft_graders(run, model, sample, file))


@flow(name="validate", flow_run_name="validate {context.spec.name}")
async def validate(
    context: RunContext, resume: bool = False, accept_drift: bool = False
) -> Validation:
    """Checks that the graders deserve trust."""
    await build(context)
    with open_run(context, "validate", resume) as run:
        return run.finish(await check_graders(run, accept_drift))


@flow(name="regrade", flow_run_name="regrade {context.spec.name}")
async def regrade(
    context: RunContext, runs: list[str] | None = None, resume: bool = False
) -> RegradeResult:
    """Applies changed graders to stored trials."""
    chosen = choose_runs(context.history, runs or [])
    await build(context)
    with open_run(context, "regrade", resume, options={"runs": [*chosen]}) as run:
        return run.finish(await step(regrade_runs)(run, chosen))
