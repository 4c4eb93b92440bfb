"""Has a model write what the real cases lack: more cases, labels or scenarios.

Each answer is stored as it comes, so a retry or a later build asks only for the others.
"""

import logging
from functools import partial

from evalclimb.engine.context.run_context import RunContext
from evalclimb.engine.dataset.case_sets import latest_cases
from evalclimb.engine.models.pool import work_through
from evalclimb.engine.models.session import open_models
from evalclimb.engine.models.structured import MalformedReplyError
from evalclimb.ground.base.case import Case
from evalclimb.ground.spec.cases import LabelsSpec, ScenariosSpec, SyntheticSpec
from evalclimb.stages.cases.builder import generation_requests
from evalclimb.stages.cases.drafts import (
    Labeller,
    draft_scenario,
    labelling,
    without_scenario,
    write_scenario,
)
from evalclimb.stages.cases.synthetic import Gap, brief_author, keep_written
from evalclimb.tasks.step import StepResult, step

log = logging.getLogger("evalclimb")
Share = tuple[Gap, int]
"""A gap, and how many cases are to fill it."""


@step("find gaps")
async def find_gaps(
    context: RunContext, after: StepResult[object], spec: SyntheticSpec, count: int
) -> StepResult[list[Share]]:
    log.info("Asking %s for %d synthetic cases.", spec.model, count)
    filled = [row.gap for row in generation_requests(context.history, spec)]
    async with open_models(context) as models:
        author = brief_author(context.eval_file, context.history, spec, models.get(spec, "author"))
        return StepResult(await author.plan(count, filled))


@step("fill gaps")
async def fill_gaps(
    context: RunContext, gaps: StepResult[list[Share]], spec: SyntheticSpec
) -> StepResult[None]:
    done = {row.gap for row in generation_requests(context.history, spec) if row.run == context.run}

    async def fill(share: Share) -> None:
        written: list[Case] = []
        try:
            written = await author.write(*share)
        except MalformedReplyError as error:
            log.warning("No synthetic cases came of one request. %s", error)
        keep_written(context, spec, *share, written)

    async with open_models(context) as models:
        author = brief_author(context.eval_file, context.history, spec, models.get(spec, "author"))
        waiting = [share for share in gaps.value if share[0].situation not in done]
        await work_through("Writing cases", waiting, fill, context.spec)
    return StepResult(None)


@step("suggest labels")
async def suggest_labels(
    context: RunContext, after: StepResult[object], spec: LabelsSpec
) -> StepResult[None]:
    """Labels nothing unless the model first agrees with enough of the known labels."""
    labeller = Labeller.of(context, spec, latest_cases(context.history))
    if not labeller.unlabelled:
        return StepResult(None)
    unchecked = labeller.unchecked()
    async with open_models(context) as models:
        model = models.get(spec, "author")
        check, suggest = partial(labeller.check, model), partial(labeller.suggest, model)
        await work_through("Checking the labeller", unchecked, check, context.spec)
        if labelling(context.history, spec).trusted:
            log.info("Asking %s for %d labels.", spec.model, len(labeller.unlabelled))
            await work_through("Labelling", labeller.unlabelled, suggest, context.spec)
    for recipe in (spec.check_recipe, spec.recipe):
        context.store.compact(recipe)
    return StepResult(None)


@step("draft scenarios")
async def draft_scenarios(
    context: RunContext, after: StepResult[object], spec: ScenariosSpec
) -> StepResult[None]:
    if cases := without_scenario(
        context.eval_file, context.history, spec, latest_cases(context.history)
    ):
        log.info("Asking %s for %d scenarios.", spec.model, len(cases))
        async with open_models(context) as models:
            draft = partial(draft_scenario, context.history, spec, models.get(spec, "author"))
            await work_through("Drafting scenarios", cases, draft, context.spec)
        context.store.compact(spec.recipe)
    return StepResult(None)


@step("draft the traffic's scenarios")
async def add_scenarios(
    context: RunContext, after: StepResult[object], spec: ScenariosSpec, inputs: list[Case]
) -> StepResult[None]:
    """Gives a confirmation's inputs their scenarios, so that they are played as the cases were.

    It fills them in where they stand, so a retry asks only for the others.
    """

    async def add(position: int) -> None:
        scenario = await write_scenario(models.get(spec, "author"), inputs[position])
        inputs[position] = inputs[position].model_copy(update={"scenario": scenario})

    waiting = [position for position, case in enumerate(inputs) if case.needs_scenario]
    async with open_models(context) as models:
        await work_through("Drafting scenarios", waiting, add, context.spec)
    return StepResult(None)
