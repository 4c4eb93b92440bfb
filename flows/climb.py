"""The method: pass the gates, try one change a round, and report the sealed gain."""

import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from prefect import flow
from pydantic import JsonValue

from evalclimb.engine.context.run_context import RunContext
from evalclimb.engine.trials.run import LoadedRun
from evalclimb.flows.build import build
from evalclimb.ground.base.errors import CheckFailedError, InconclusiveError
from evalclimb.stages.climb.preflight import CHOICES, Approve, Choices, check_settings, choose
from evalclimb.stages.climb.result import ClimbResult, climb_result
from evalclimb.stages.climb.rounds import Round, Stop
from evalclimb.stages.climb.sealed import SEALED, Sealed
from evalclimb.stages.climb.search import next_step
from evalclimb.stages.climb.start import START, Start, load_climb, save_start
from evalclimb.stages.climb.state import Climb
from evalclimb.tasks.canary import prove_check_passes, prove_edits_reach
from evalclimb.tasks.gates import Gates, approve_spend, check_budget, noise_gate
from evalclimb.tasks.graders import grader_gate
from evalclimb.tasks.roles import try_roles
from evalclimb.tasks.rounds import approve_patch, explain_stall, play, record_round
from evalclimb.tasks.runs import one_at_a_time, open_run
from evalclimb.tasks.sealed import hand_over, name_winner, score_sealed, stored_opening


@flow(name="climb", flow_run_name="climb {context.spec.name}", persist_result=False)
async def climb(
    context: RunContext,
    resume: bool = False,
    force: bool = False,
    sample: int | None = None,
    approve: Approve | None = None,
    overrides: dict[str, JsonValue] | None = None,
) -> ClimbResult:
    """Each step reads its state from the store, so a resume pays only for what is missing."""
    async with open_climb(context, resume, force, sample, approve, overrides) as run:
        stop = await play_rounds(run)
        assert stop, "with no limit, rounds go on until there is a reason to stop"
        return await seal(run, stop, force)


@asynccontextmanager
async def open_climb(
    context: RunContext,
    resume: bool,
    force: bool,
    sample: int | None,
    approve: Approve | None,
    overrides: dict[str, JsonValue] | None,
) -> AsyncIterator[LoadedRun]:
    """Yields a new or resumed climb that has passed its gates."""
    choices = choose(context.history, overrides or {}, approve, resume)
    context = choices.applied(context)
    check_settings(context)
    with one_at_a_time(context.eval_file, context.store, "climb"):
        await build(context)
        with open_run(context, "climb", resume, sample, {"overrides": overrides}) as run:
            if choices != Choices.of(run.store, run.record):
                run.save(choices, CHOICES)
            if not run.result(Start, START):
                await pass_gates(run, Gates(run, force), choices.approve)
            yield run


async def seal(run: LoadedRun, stop: Stop, force: bool) -> ClimbResult:
    opening = stored_opening(run) or name_winner(run, stop)
    give_up = force and run.result(Sealed, SEALED) is not None
    result = climb_result(run, opening, await score_sealed(run, opening))
    return await hand_over(run, result, give_up)


async def pass_gates(run: LoadedRun, gates: Gates, approve: Approve) -> None:
    check_budget(run)
    await prove_check_passes(run)
    if approve in ("spend", "both"):
        await approve_spend(run)
    await try_roles(run.context, climbing=True)
    graders = await grader_gate(run)
    gates.check("grader", graders.problems, CheckFailedError)
    unreached = await prove_edits_reach(run)
    gates.check("canary", [unreached] if unreached else [], CheckFailedError)
    noise = await noise_gate(run)
    gates.check("noise", [] if noise.ready else noise.advice, InconclusiveError, **dict(noise))
    save_start(run, noise, gates.forced)


async def play_rounds(run: LoadedRun, most: float = math.inf) -> Stop | None:
    """Returns why the climb stops, or None if it could go on after `most` rounds."""
    if opening := stored_opening(run):
        return opening.stop
    asks = Choices.of(run.store, run.record).approve in ("patches", "both")
    while True:
        state = load_climb(run)
        match next_step(state):
            case "stall_analysis":
                await explain_stall(run, state)
            case "round" if most == 0:
                return None
            case "round":
                most -= 1
                if (ruled := await _round_flow(run, state)) is None:
                    return "nothing_to_try"
                await record_round(run, await approve_patch(run, ruled) if asks else ruled)
            case stop:
                return stop


async def _round_flow(run: LoadedRun, state: Climb) -> Round | None:
    """Gives a round a page of its own in the Prefect UI, which would also list its arguments."""

    @flow(name="round", flow_run_name=f"round {len(state.rounds) + 1}", persist_result=False)
    async def climb_round() -> Round | None:
        return await play(run, state)

    return await climb_round()
