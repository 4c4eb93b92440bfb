"""Applies changed graders to stored trials."""

from prefect import flow

from evalclimb.flows.build import build
from evalclimb.graders.regrade import RegradeResult, choose_runs
from evalclimb.project import Project
from evalclimb.tasks.regrade import grade_stored_trials
from evalclimb.tasks.runs import finish_run, start_run


@flow(name="regrade", flow_run_name="regrade {project.spec.name}")
async def regrade(
    project: Project, runs: list[str] | None = None, resume: bool = False
) -> RegradeResult:
    chosen = choose_runs(project.store, runs or [])
    await build(project)
    ref = await start_run(project, "regrade", resume=resume, options={"runs": [*chosen]})
    result = await grade_stored_trials(ref, chosen)
    await finish_run(ref, result)
    return result
