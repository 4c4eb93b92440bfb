"""The flows as the Prefect UI shows them: a short form each, and no way to name code or paths.

Each runs the method's own flow inside its flow run, so that artifacts, pauses and Cancel are all
on the page that the user has open.
"""

import logging
from collections.abc import Awaitable, Callable
from typing import Annotated, Any

from prefect import State, flow
from prefect.logging.handlers import APILogHandler
from prefect.runtime import deployment, flow_run
from prefect.states import Completed, Failed
from pydantic import Field, JsonValue, PositiveFloat

from evalclimb.deployments.binding import bound_project
from evalclimb.errors import EvalclimbError
from evalclimb.flows.build import build as build_flow
from evalclimb.flows.climb import Approve
from evalclimb.flows.climb import climb as climb_flow
from evalclimb.flows.nightly import nightly as nightly_flow
from evalclimb.flows.noise import noise as noise_flow
from evalclimb.flows.run import run as run_flow
from evalclimb.flows.validate import validate as validate_flow
from evalclimb.frozen import Result
from evalclimb.project import Project
from evalclimb.spec.climb import Objective

Resume = Annotated[bool, Field(description="Continue the latest unfinished one.")]
STATE_NAMES = {1: "CheckFailed", 2: "BadInput", 3: "Inconclusive", 4: "ServiceDown"}


def _run_name() -> str:
    return f"{flow_run.flow_name} {deployment.name}"


@flow(flow_run_name=_run_name)
async def build() -> State[Any]:
    """Reads the sources, then cleans, splits and audits the cases."""
    return await _conclude(build_flow.fn)


@flow(flow_run_name=_run_name)
async def validate() -> State[Any]:
    """Checks that the graders deserve trust."""
    return await _conclude(validate_flow.fn)


@flow(flow_run_name=_run_name)
async def noise() -> State[Any]:
    """Estimates the smallest gain that this eval can show."""
    return await _conclude(noise_flow.fn)


@flow(flow_run_name=_run_name)
async def run(resume: Resume = False) -> State[Any]:
    """Scores the app on train and held-out."""
    return await _conclude(lambda project: run_flow.fn(project, resume=resume))


@flow(flow_run_name=_run_name)
async def nightly(resume: Resume = False) -> State[Any]:
    """Pulls new cases, checks the judge, runs afresh, and compares with the baseline."""
    return await _conclude(lambda project: nightly_flow.fn(project, resume=resume))


@flow(flow_run_name=_run_name)
async def climb(
    objective: Annotated[
        Objective, Field(description="What to improve. Cost and latency must hold quality.")
    ],
    smallest_gain: Annotated[
        float, Field(description="The least gain worth having: 0.1 is ten points.", gt=0, lt=1)
    ],
    rounds: Annotated[int, Field(description="The most patches to try.", ge=1)],
    budget_usd: Annotated[
        PositiveFloat | None,
        Field(description="A hard cap in dollars; else the eval file's."),
    ] = None,
    approve: Annotated[
        Approve, Field(description="Pause to approve the spend, or each patch.")
    ] = "never",
    resume: Resume = False,
) -> State[Any]:
    """Improves the app one patch per round, and reports the gain on sealed cases."""
    form: dict[str, JsonValue] = {
        "objective": objective,
        "min_gain": smallest_gain,
        "max_rounds": rounds,
        **({"budget_usd": budget_usd} if budget_usd else {}),
    }
    return await _conclude(
        lambda project: climb_flow.fn(project, resume=resume, approve=approve, overrides=form)
    )


async def _conclude(work: Callable[[Project], Awaitable[Result]]) -> State[Any]:
    """The flow run's state says what the command's exit code would."""
    log = logging.getLogger("evalclimb")
    log.setLevel(logging.INFO)
    log.addHandler(APILogHandler())
    try:
        code, message = (await work(await bound_project())).exit_code, "See the artifacts."
    except EvalclimbError as error:
        code, message = error.exit_code, str(error)
        log.error(message)
    return Failed(name=STATE_NAMES[code], message=message) if code else Completed()
