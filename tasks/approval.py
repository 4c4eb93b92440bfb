"""Pauses a flow run until a person answers in the Prefect UI."""

import asyncio
import logging

from prefect import get_run_logger
from prefect.exceptions import FlowPauseTimeout
from prefect.flow_runs import apause_flow_run
from prefect.input import RunInput
from pydantic import Field

from evalclimb.ground.base.errors import InconclusiveError, quoting_no_case
from evalclimb.tasks.publisher import publish_progress

WAIT_HOURS = 24

log = logging.getLogger("evalclimb")


class Approval(RunInput):
    approve: bool = Field(True, description="To say no, switch this off, then choose Resume.")


async def approve(question: str, so_far: str = "") -> bool:
    """Shows `question` on the flow run's Resume form, and with `so_far` in its summary."""
    how = "To answer, choose **Resume** in the flow run's menu."
    publish_progress(question, how, so_far, heading="Waiting for approval")
    get_run_logger().info("Waiting for approval. To answer, choose Resume in this run's menu.")
    log.info(
        "Paused for approval. In the Prefect UI, which `evalclimb serve` starts, choose Resume in "
        "this flow run's menu."
    )
    try:
        # Prefect's own limit is the later one, since it would replace the message below.
        async with asyncio.timeout(WAIT_HOURS * 3600):
            answer = await apause_flow_run(
                Approval.with_initial_data(description=question),
                timeout=(WAIT_HOURS + 1) * 3600,
                poll_interval=2,
            )
    except (TimeoutError, FlowPauseTimeout):
        with quoting_no_case():
            raise InconclusiveError(
                f"Nobody answered in {WAIT_HOURS} hours.", next_step="resume"
            ) from None
    publish_progress(so_far)
    return answer.approve
