"""The flows as the Prefect UI shows them: a short form each, and no way to name code or paths.

Each runs the method's own flow inside its flow run, so that artifacts, pauses and Cancel are all
on the page that the user has open.
"""

import logging
from collections.abc import Awaitable, Callable
from typing import Annotated, Any
from uuid import UUID

from prefect import State, flow, get_client, get_run_logger
from prefect.context import FlowRunContext
from prefect.events import emit_event
from prefect.runtime import deployment, flow_run
from prefect.states import Completed, Failed
from pydantic import Field, JsonValue

from evalclimb.deployments.automations import report_unloadable, watch_nights
from evalclimb.deployments.binding import bound_context
from evalclimb.engine.context.run_context import RunContext
from evalclimb.flows.build import build as build_flow
from evalclimb.flows.climb import climb as climb_flow
from evalclimb.flows.confirm import confirm as confirm_flow
from evalclimb.flows.graders import validate as validate_flow
from evalclimb.flows.nightly import nightly as nightly_flow
from evalclimb.flows.noise import noise as noise_flow
from evalclimb.flows.run import run as run_flow
from evalclimb.ground.base.errors import EvalclimbError, KeyRefusedError, quoting_no_case
from evalclimb.ground.base.frozen import Result
from evalclimb.ground.spec.climb import Objective
from evalclimb.presentation import summaries
from evalclimb.presentation.advice import Reader
from evalclimb.stages.climb.confirm.result import ConfirmResult
from evalclimb.stages.climb.preflight import Approve
from evalclimb.tasks.artifacts import links_of, prefect_reader
from evalclimb.tasks.step import FlowFailedError

Resume = Annotated[
    bool,
    Field(
        description="Continue the latest unfinished one, with its settings unless you change them."
    ),
]
Budget = Annotated[float | None, Field(description="The most to spend, in dollars.", gt=0)]
FAILURE_TAGS = {1: "CheckFailed", 2: "BadInput", 3: "Inconclusive", 4: "ServiceDown"}
"""By exit code. They are not the names of states, since the V1 UI hides a run with such a name."""


def _run_name() -> str:
    """Returns the name that a person gave the run, or a telling one if the schedule made it."""
    context = FlowRunContext.get()
    assert context and context.flow_run
    started = context.flow_run
    return f"{flow_run.flow_name} {deployment.name}" if started.auto_scheduled else started.name


@flow(flow_run_name=_run_name)
async def build() -> State[Any]:
    """Reads the sources, then cleans, splits and audits the cases."""
    return await _conclude(build_flow.fn)


@flow(flow_run_name=_run_name)
async def validate(
    resume: Resume = False,
    accept_drift: Annotated[
        bool, Field(description="If the judge's verdicts have changed, accept today's as right.")
    ] = False,
) -> State[Any]:
    """Checks that the graders pass right answers, fail wrong ones, and agree with people."""
    return await _conclude(lambda context: validate_flow.fn(context, resume, accept_drift))


@flow(flow_run_name=_run_name)
async def noise(resume: Resume = False) -> State[Any]:
    """Estimates the smallest gain that this eval can show."""
    return await _conclude(lambda context: noise_flow.fn(context, resume=resume))


@flow(flow_run_name=_run_name)
async def run(resume: Resume = False) -> State[Any]:
    """Scores the app as it is, on the train and held-out cases."""
    return await _conclude(lambda context: run_flow.fn(context, resume=resume))


@flow(flow_run_name=_run_name)
async def nightly(resume: Resume = False) -> State[Any]:
    """Pulls new cases, checks the judge, runs afresh, and compares with the baseline."""

    async def night(context: RunContext) -> Result:
        # Its blocks may have been added since it was deployed.
        await watch_nights(context.eval_file)
        return await nightly_flow.fn(context, resume=resume)

    return await _conclude(night, load=_context_of_night)


async def _context_of_night() -> RunContext:
    try:
        return await bound_context()
    except Exception:
        report_unloadable()
        raise


@flow(flow_run_name=_run_name)
async def climb(
    objective: Annotated[
        Objective | None,
        Field(description="What to improve. To lower cost or latency, quality must hold."),
    ] = None,
    smallest_gain: Annotated[
        float | None,
        Field(
            description="The least gain worth having (climb.min_gain): 0.1 is ten points.",
            gt=0,
            lt=1,
        ),
    ] = None,
    rounds: Annotated[int | None, Field(description="The most patches to try.", ge=1)] = None,
    budget_usd: Budget = None,
    approve: Annotated[
        Approve | None, Field(description="Pause to approve the spend, each patch, or both.")
    ] = None,
    judge: Annotated[
        str, Field(description="To improve a judge and not the app, the name of its criterion.")
    ] = "",
    resume: Resume = False,
) -> State[Any]:
    """Improves the app one patch per round, and measures the gain on cases that it never saw."""
    form: dict[str, JsonValue] = {
        "objective": objective,
        "min_gain": smallest_gain,
        "max_rounds": rounds,
        "budget_usd": budget_usd,
    }
    given: dict[str, JsonValue] = {key: value for key, value in form.items() if value is not None}
    return await _conclude(
        lambda context: climb_flow.fn(
            context, resume=resume, approve=approve, overrides=given, judge=judge.strip() or None
        )
    )


@flow(flow_run_name=_run_name)
async def confirm(
    climb: Annotated[
        str, Field(description="A climb's id. If empty: the latest that has finished.")
    ] = "",
    budget_usd: Budget = None,
    more: Annotated[
        bool, Field(description="After a result that is too close to call, label more pairs.")
    ] = False,
    afresh: Annotated[
        bool, Field(description="Start again, on today's traffic and settings.")
    ] = False,
) -> State[Any]:
    """Tests a climb's change on fresh traffic, and links to a page where people label answers."""

    async def confirmation(context: RunContext) -> Result:
        return await confirm_flow.fn(
            context.with_settings(budget_usd=budget_usd), climb.strip() or None, afresh, more
        )

    return await _conclude(confirmation)


FLOWS = (build, validate, noise, run, climb, confirm, nightly)


async def _conclude(
    work: Callable[[RunContext], Awaitable[Result]],
    load: Callable[[], Awaitable[RunContext]] = bound_context,
) -> State[Any]:
    """The flow run fails if the command would, and its message is the summary's headline."""
    log = logging.getLogger("evalclimb")  # it may quote a case, so it goes to the terminal alone
    log.setLevel(logging.INFO)
    logging.getLogger("prefect.task_runs").addFilter(_says_more_than_the_graph)
    reader = Reader("form", flow_run.flow_name)
    try:
        with quoting_no_case():
            context = await load()
        reader = prefect_reader(context.eval_file)
        result = await work(context)
    except (EvalclimbError, FlowFailedError) as ended:
        error = ended.error if isinstance(ended, FlowFailedError) else ended
        if not isinstance(error, EvalclimbError):
            log.error("The flow failed.", exc_info=error)
            raise
        log.error("%s", error)
        tag = "KeyRefused" if isinstance(error, KeyRefusedError) else FAILURE_TAGS[error.exit_code]
        return await _failed(tag, str(summaries.stopped(error, reader)))
    climbed = result.climb if isinstance(result, ConfirmResult) else None
    links = await links_of(context.eval_file, climbed)
    message = summaries.message(result, reader, links)
    log.info("%s: %s", deployment.name, message)
    if result.exit_code and not summaries.awaits_labels(result):
        return await _failed(FAILURE_TAGS[result.exit_code], message)
    get_run_logger().info(message)
    return Completed(message=message)


def _says_more_than_the_graph(record: logging.LogRecord) -> bool:
    """Prefect logs the end of each task without its name, which would be most of a run's log."""
    return record.getMessage() != "Finished in state Completed()"


async def _failed(tag: str, message: str) -> State[Any]:
    get_run_logger().error(message)
    # For automations: Prefect's own event has only the tags that the run began with.
    resource = {"prefect.resource.id": f"prefect.flow-run.{flow_run.id}"}
    emit_event(f"evalclimb.flow-run.{tag}", resource)
    async with get_client() as client:
        await client.update_flow_run(UUID(flow_run.id), tags=[*flow_run.tags, tag])
    return Failed(message=message)
