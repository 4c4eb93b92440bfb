"""A climb whose patches are written in a folder, by a person or a coding agent, a round a call."""

from pathlib import Path

from prefect import flow
from pydantic import JsonValue

from evalclimb.engine.context.run_context import RunContext
from evalclimb.flows.climb import open_climb, play_rounds, seal
from evalclimb.ground.base.errors import InputError
from evalclimb.stages.climb.proposers.workspace import Workspace
from evalclimb.stages.climb.result import ClimbResult
from evalclimb.stages.climb.start import load_climb
from evalclimb.stages.climb.turns import Turn, by_hand, hand_in, is_open, write_turn


@flow(name="workspace", flow_run_name="climb {context.spec.name} by hand", persist_result=False)
async def climb_in_workspace(
    context: RunContext,
    folder: Path,
    why: str | None = None,
    finish: bool = False,
    resume: bool = False,
    force: bool = False,
    sample: int | None = None,
    overrides: dict[str, JsonValue] | None = None,
) -> Turn | ClimbResult:
    """Passes the gates the first time, plays a round if told `why`, and ends if told to finish."""
    workspace, context = Workspace(folder), by_hand(context)
    goes_on = is_open(context.history, workspace)
    if (why is not None or finish) and not goes_on:
        raise InputError(
            f"--workspace: {folder} belongs to no unfinished climb of this eval. "
            "Start one: leave out --why and --finish."
        )
    async with open_climb(context, goes_on or resume, force, sample, None, overrides) as run:
        stop = await play_rounds(run, most=0)
        if why is not None:
            await hand_in(run, load_climb(run), workspace, why, stop)
            stop = await play_rounds(run, most=1)
        if finish:
            return await seal(run, stop or "finished", force)
        return write_turn(run, load_climb(run), workspace, stop)
