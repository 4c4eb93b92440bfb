"""The method: pass the gates, try one change a round, and report the sealed gain.

Each step reads its state from the store, so a retry or a resume pays only for what is missing.
"""

import math

from pydantic import JsonValue

from evalclimb.engine.context.run_context import RunContext
from evalclimb.engine.trials.run import LoadedRun
from evalclimb.flows.build import ingest
from evalclimb.ground.store.runs import JUDGE_CLIMB
from evalclimb.stages.climb.preflight import Approve, Choices
from evalclimb.stages.climb.result import ClimbResult
from evalclimb.stages.climb.rounds import Stop
from evalclimb.stages.climb.search import next_step, revisions
from evalclimb.stages.climb.start import START, Start, load_climb
from evalclimb.tasks import rounds
from evalclimb.tasks.build import gather_labels
from evalclimb.tasks.gates import (
    Gates,
    approve_spend,
    canary,
    noise_floor,
    preflight,
    recording_failure,
)
from evalclimb.tasks.graders import check_graders
from evalclimb.tasks.roles import try_models
from evalclimb.tasks.runs import claim_climb, open_climb
from evalclimb.tasks.sealed import seal, stored_opening
from evalclimb.tasks.step import StepResult, flow


@flow("climb", "climb {context.spec.name}")
async def climb(
    context: RunContext,
    resume: bool = False,
    force: bool = False,
    sample: int | None = None,
    approve: Approve | None = None,
    overrides: dict[str, JsonValue] | None = None,
    judge: str | None = None,
) -> ClimbResult:
    """`judge` names a criterion, whose wording is then climbed in the place of the app."""
    with claim_climb(context, resume, approve, overrides, judge) as (context, choices):
        context, cases = await gather(context, judge)
        with open_climb(context, choices, resume, sample) as run:
            floor = await pass_gates(run, cases, force)
            last, stop = await play_rounds(run, floor)
            assert stop, "with no limit, rounds go on until there is a reason to stop"
            return await seal(run, last, stop, force)


async def gather(context: RunContext, judge: str | None) -> tuple[RunContext, StepResult[object]]:
    """Returns the eval to climb, and its cases. For a judge those are the labelled outputs."""
    cases = await ingest(context)
    if judge is None:
        return context, cases
    labels = await gather_labels(context, cases, judge)
    return labels.value, labels


async def pass_gates(run: LoadedRun, cases: StepResult[object], force: bool) -> StepResult[object]:
    if run.result(Start, START):
        return cases
    gates = Gates(run, force)
    with recording_failure(run):
        checked = await preflight(run, cases, gates)
        if Choices.of(run.store, run.record).approve in ("spend", "both"):
            await approve_spend(run)
        models = await try_models(run, checked, climbing=True)
        # A climb of the judge is graded by people's labels alone, which need no validation.
        has_graders = run.record.command != JUDGE_CLIMB
        graders = await check_graders(run, models, gates) if has_graders else models
        ready = await canary(run, graders, gates) if run.spec.app.is_users_own else graders
        return await noise_floor(run, ready, gates)


async def play_rounds(
    run: LoadedRun, last: StepResult[object], most: float = math.inf
) -> tuple[StepResult[object], Stop | None]:
    """Returns the last step, and why the climb stops, unless it could go on after `most` rounds."""
    if opening := stored_opening(run):
        return last, opening.stop
    while True:
        state = load_climb(run)
        match next_step(state):
            case "stall_analysis":
                last = await rounds.explain_stall(run, last)
            case "round" if most == 0:
                return last, None
            case "round":
                playing = await rounds.propose(run, last, len(state.rounds) + 1)
                if playing.value.has_nothing_to_try:
                    return playing, "nothing_to_try"
                revising = [rounds.revise] if revisions(state, playing.value) else []
                for phase in (rounds.screen, *revising, rounds.train, rounds.held_out):
                    if playing.value.goes_on:
                        playing = await phase(run, playing)
                last = await rounds.record_round(run, await rounds.decide(run, playing))
                most -= 1
            case stop:
                return last, stop
