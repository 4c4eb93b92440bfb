"""Pauses a flow run until a person answers in the Prefect UI."""

import logging

from prefect.exceptions import FlowPauseTimeout
from prefect.flow_runs import apause_flow_run
from prefect.input import RunInput
from pydantic import Field

from evalclimb.errors import InconclusiveError

WAIT_HOURS = 24

log = logging.getLogger("evalclimb")


class Approval(RunInput):
    approve: bool = Field(True, description="Switch this off to say no.")


async def approve(question: str) -> bool:
    """Shows `question`, which is Markdown, on the calling flow run's Resume form."""
    log.info("Paused for approval: choose Resume in this flow run's menu.")
    try:
        answer = await apause_flow_run(
            Approval.with_initial_data(description=question),
            timeout=WAIT_HOURS * 3600,
            poll_interval=2,
        )
    except FlowPauseTimeout:
        raise InconclusiveError(
            f"Nobody answered in {WAIT_HOURS} hours. What was paid for is kept: resume the climb."
        ) from None
    return answer.approve
