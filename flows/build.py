"""From an eval's sources to a clean, split and versioned case set."""

from prefect import flow

from evalclimb.cases.audit import BuildResult
from evalclimb.project import Project
from evalclimb.tasks.build import gather_cases
from evalclimb.tasks.pull import pull


@flow(name="build", persist_result=False)
async def build(project: Project) -> BuildResult:
    """Stores nothing new if nothing has changed, so every other flow can start with it."""
    sources = enumerate(project.spec.cases)
    pulls = {position: await pull(project, source) for position, source in sources if source.block}
    result = await gather_cases(project, {at: pulled.files for at, pulled in pulls.items()})
    for pulled in pulls.values():
        await pulled.commit()
    return result
