"""Checks that the graders deserve trust. A climb must pass this."""

from prefect import flow

from evalclimb.flows.build import build
from evalclimb.graders.validation import Validation
from evalclimb.project import Project, RunRef
from evalclimb.store.runs import load_result, save_result
from evalclimb.tasks.runs import finish_run, start_run
from evalclimb.tasks.validate import check_graders

STEP = "validate"


@flow(name=STEP, flow_run_name="validate {project.spec.name}")
async def validate(
    project: Project, run: str | None = None, resume: bool = False, accept_drift: bool = False
) -> Validation:
    """Joins `run` if one is given, and else is a run of its own."""
    if run is None:
        await build(project)
        ref = await start_run(project, STEP, resume=resume)
        result = await check_graders(ref, accept_drift)
        await finish_run(ref, result)
        return result
    saved = load_result(project.store, run, Validation, STEP)
    if saved and saved.trusted:
        return saved
    result = await check_graders(RunRef(project=project, run=run), accept_drift)
    save_result(project.store, run, result, STEP)
    return result
