"""Runs a climb's baseline and winner on fresh traffic, and draws the pairs that people label."""

import logging
from typing import NamedTuple

from prefect.runtime import flow_run

from evalclimb.engine.context.run_context import RunContext
from evalclimb.engine.trials.run import LoadedRun
from evalclimb.ground.base.errors import CheckFailedError, InputError, quoting_no_case
from evalclimb.ground.store.runs import VALIDATE, new_run_id
from evalclimb.presentation.presenter import worded
from evalclimb.presentation.verdicts import reason
from evalclimb.stages.cases.traffic import Traffic
from evalclimb.stages.climb.confirm.confirmation import Confirmation
from evalclimb.stages.climb.confirm.design import (
    ConfirmDesign,
    Forecast,
    check_affordable,
    design_for,
    forecast,
)
from evalclimb.stages.climb.confirm.result import (
    ConfirmResult,
    confirm_result,
    draw_more,
    earlier_confirmations,
    save_conclusion,
)
from evalclimb.stages.climb.preflight import require_traffic
from evalclimb.stages.climb.result import finished_climb
from evalclimb.stages.validation.findings import Validation
from evalclimb.tasks.build import gather_traffic
from evalclimb.tasks.publisher import publish_progress
from evalclimb.tasks.runs import one_at_a_time
from evalclimb.tasks.score import score_stage
from evalclimb.tasks.step import StepResult, flow, step
from evalclimb.tasks.synthesise import add_scenarios

log = logging.getLogger("evalclimb")


class _Planned(NamedTuple):
    design: ConfirmDesign
    traffic: Traffic
    forecast: Forecast


@flow("confirm", "confirm {context.spec.name}")
async def confirm(
    context: RunContext, climb: str | None, afresh: bool = False, more: bool = False
) -> ConfirmResult:
    """Runs the trials that are missing, or with `more` draws a further batch of pairs."""
    with quoting_no_case():
        climb = finished_climb(context.history, climb).run
        if more and afresh:
            raise InputError("`more` and `afresh` each draw new pairs. Use one of them.")
    with one_at_a_time(context, "confirmation"):
        confirmation = None if afresh else Confirmation.of_climb(context, climb)
        planned: StepResult[object] = StepResult(None)
        if more:
            _draw_more(confirmation, climb)
        if not confirmation:
            run = LoadedRun(context, climb)
            planned = await _plan(run)
            confirmation = await _start(run, planned)
        if not confirmation.is_ready:
            await _run_both(confirmation, planned)
            if confirmation.design.labels and confirmation.before_labels().is_settled:
                confirmation.draw_batch()
        result = worded(confirm_result(confirmation))
        save_conclusion(confirmation, result)
        return result


@quoting_no_case()
def _draw_more(confirmation: Confirmation | None, climb: str) -> None:
    if not confirmation:
        raise InputError(f"{climb} has no confirmation yet.", next_step="confirm")
    save_conclusion(confirmation, worded(confirm_result(confirmation)))
    draw_more(confirmation)


@flow("plan-confirm", "plan {context.spec.name}")
async def plan_confirmation(context: RunContext, climb: str) -> Forecast:
    return (await _plan(LoadedRun(context, climb))).value.forecast


@step("plan the confirmation")
async def _plan(climb: LoadedRun) -> StepResult[_Planned]:
    with quoting_no_case():
        result = finished_climb(climb.history, climb.id)
        if result.winner == result.baseline:
            raise InputError(f"{climb.id} kept no change, so there is nothing to confirm.")
        if objection := result.sealed.objection:
            raise CheckFailedError(
                f"{climb.id}: on the sealed cases, {reason(objection)}. "
                "No confirmation can outweigh that."
            )
        require_traffic(climb.eval_file)
    traffic = await gather_traffic(climb.context)
    inputs = traffic.inputs
    earlier = earlier_confirmations(climb.context, climb.id, {case.id for case in inputs})
    validation = climb.result(Validation, VALIDATE)
    validated = validation is not None and validation.trusted
    design = await design_for(climb, result, earlier, validated)
    return StepResult(_Planned(design, traffic, forecast(climb, design, inputs)))


async def _start(climb: LoadedRun, planned: StepResult[_Planned]) -> Confirmation:
    design, traffic, plan = planned.value
    with quoting_no_case():
        check_affordable(climb.eval_file, plan)
    log.info(str(plan))
    publish_progress(str(plan))
    if spec := climb.spec.build.draft_scenarios:
        building = climb.context.for_run(new_run_id("build"))
        await add_scenarios(building, planned, spec, traffic.inputs)
    traffic.store_files(climb.store)
    return Confirmation.start(climb, design, traffic.inputs, flow_run.id)


async def _run_both(confirmation: Confirmation, last: StepResult[object]) -> None:
    with quoting_no_case():
        confirmation.hold_harness()
    run, keys = confirmation.run, confirmation.keys()
    run.context.budget.runs.add(run.id)
    for label, grade in (("fresh traffic, graded", True), ("fresh traffic", False)):
        if chosen := [key for key in keys if (key.case_id in confirmation.graded) == grade]:
            last = await score_stage(run, last, label, chosen, grade)
