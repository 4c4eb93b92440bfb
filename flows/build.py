"""From an eval's sources to a clean, split and versioned case set."""

import logging

from evalclimb.engine.context.run_context import RunContext
from evalclimb.engine.models.spend import spent
from evalclimb.ground.base.figures import counted, dollars
from evalclimb.ground.store.runs import new_run_id
from evalclimb.stages.cases.audit import BuildResult
from evalclimb.stages.cases.synthetic import cases_owed
from evalclimb.tasks.build import find_sources, gather_cases, read_source, source_name
from evalclimb.tasks.step import StepResult, flow
from evalclimb.tasks.synthesise import draft_scenarios, fill_gaps, find_gaps, suggest_labels

log = logging.getLogger("evalclimb")


@flow("build", "build {context.spec.name}")
async def build(context: RunContext) -> BuildResult:
    return (await ingest(context)).value


async def ingest(context: RunContext) -> StepResult[BuildResult]:
    """Stores nothing new if nothing has changed, so every flow can start with it."""
    last = await find_sources(context)
    # Blocks go first: if they bring nothing, unchanged files need not be read.
    for position, source in sorted(enumerate(context.spec.cases), key=lambda it: not it[1].block):
        last = await read_source.named(source_name(position + 1, source))(context, last, position)
    cases = await gather_cases(last)
    for pulled in last.value.pulls:
        pulled.commit(last.value.sources.pulled_at)

    # A model's work comes last: it is shown only real cases that have landed outside sealed.
    spec, context = context.spec.build, context.for_run(new_run_id("build"))
    done: StepResult[object] = cases
    if spec.synthetic and (owed := cases_owed(context.history, spec.synthetic)):
        gaps = await find_gaps(context, done, spec.synthetic, owed)
        done = await fill_gaps(context, gaps, spec.synthetic)
    if spec.suggest_labels:
        done = await suggest_labels(context, done, spec.suggest_labels)
    if spec.draft_scenarios:
        done = await draft_scenarios(context, done, spec.draft_scenarios)
    if spec.synthetic or spec.suggest_labels or spec.draft_scenarios:
        if (spend := spent(context.store, context.run)).calls:
            log.info(
                "Building took %s; cost: %s.", counted(spend.calls, "call"), dollars(spend.usd)
            )
        cases = await gather_cases(await find_sources(context, done))
    return cases
