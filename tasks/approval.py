"""Pauses a flow run until a person answers in the Prefect UI."""

import asyncio
import logging

from prefect.exceptions import FlowPauseTimeout
from prefect.flow_runs import apause_flow_run
from prefect.input import RunInput
from pydantic import Field

from evalclimb.ground.base.errors import InconclusiveError, quoting_no_case

WAIT_HOURS = 24

log = logging.getLogger("evalclimb")


class Approval(RunInput):
    approve: bool = Field(True, description="To say no, switch this off, then choose Resume.")


async def approve(question: str) -> bool:
    """Shows `question`, which is Markdown, on the calling flow run's Resume form."""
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
    return answer.approve
