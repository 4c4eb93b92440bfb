"""From an eval's sources to a clean, split and versioned case set."""

from prefect import flow

from evalclimb.cases.audit import BuildResult
from evalclimb.cases.synthetic import cases_owed
from evalclimb.project import Project, RunRef
from evalclimb.store.runs import new_run_id
from evalclimb.tasks.build import gather_cases
from evalclimb.tasks.pull import pull
from evalclimb.tasks.synthesise import fill_gaps, find_gaps


@flow(name="build", flow_run_name="build {project.spec.name}", persist_result=False)
async def build(project: Project) -> BuildResult:
    """Stores nothing new if nothing has changed, so every other flow can start with it."""
    sources = enumerate(project.spec.cases)
    pulls = {position: await pull(project, source) for position, source in sources if source.block}
    result = await gather_cases(project, {at: pulled.files for at, pulled in pulls.items()})
    for pulled in pulls.values():
        await pulled.commit()

    # Synthetic cases come last: they are anchored on the real ones that have landed in train.
    synthetic = project.spec.build.synthetic
    if synthetic and (owed := cases_owed(project, synthetic)):
        ref = RunRef(project=project, run=new_run_id("build"))
        await fill_gaps(ref, synthetic, await find_gaps(ref, synthetic, owed))
        result = await gather_cases(project, {})
    return result
