"""One round: propose, check the patch, score train, score held-out, decide."""

from prefect import flow

from evalclimb.climb.record import Round
from evalclimb.project import RunRef
from evalclimb.tasks.round import decide_round, play


@flow(name="round", flow_run_name="round {number}", persist_result=False)
async def climb_round(ref: RunRef, number: int) -> Round | None:
    """None if there is nothing to try. Run again, it pays only for what the store lacks."""
    played = await play(ref, number)
    if played is None:
        return None
    return await decide_round.with_options(task_run_name=f"round {number}: decide")(ref, played)
