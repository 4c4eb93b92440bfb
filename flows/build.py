"""From an eval's sources to a clean, split and versioned case set."""

from prefect import flow

from evalclimb.engine.context.run_context import RunContext
from evalclimb.ground.store.runs import new_run_id
from evalclimb.stages.cases.audit import BuildResult
from evalclimb.stages.cases.synthetic import cases_owed
from evalclimb.tasks.build import gather_cases, pull
from evalclimb.tasks.synthesise import draft_scenarios, fill_gaps, find_gaps, suggest_labels


@flow(name="build", flow_run_name="build {context.spec.name}", persist_result=False)
async def build(context: RunContext) -> BuildResult:
    """Stores nothing new if nothing has changed, so every other flow can start with it."""
    sources = enumerate(context.spec.cases)
    pulls = {position: await pull(context, source) for position, source in sources if source.block}
    result = await gather_cases(context, {at: pulled.files for at, pulled in pulls.items()})
    for pulled in pulls.values():
        await pulled.commit()

    # A model's work comes last: it is shown only real cases that have landed outside sealed.
    spec, context = context.spec.build, context.for_run(new_run_id("build"))
    if spec.synthetic and (owed := cases_owed(context.history, spec.synthetic)):
        await fill_gaps(context, spec.synthetic, await find_gaps(context, spec.synthetic, owed))
    if spec.suggest_labels:
        await suggest_labels(context, spec.suggest_labels)
    if spec.draft_scenarios:
        await draft_scenarios(context, spec.draft_scenarios)
    if spec.synthetic or spec.suggest_labels or spec.draft_scenarios:
        result = await gather_cases(context, {})
    return result
