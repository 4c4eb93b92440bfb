"""The method: pass the gates, try one change a round, and report the sealed gain."""

from typing import Literal

from prefect import flow
from pydantic import JsonValue

from evalclimb.climb.overrides import with_overrides
from evalclimb.climb.preflight import check_settings
from evalclimb.climb.record import Stop
from evalclimb.climb.result import ClimbResult
from evalclimb.climb.search import is_stalled, limit_reached
from evalclimb.climb.stored import has_started, load_climb
from evalclimb.errors import CheckFailedError, InconclusiveError
from evalclimb.flows.build import build
from evalclimb.flows.noise import noise
from evalclimb.flows.round import climb_round
from evalclimb.flows.validate import validate
from evalclimb.project import Project, RunRef
from evalclimb.tasks.canary import prove_edits_reach
from evalclimb.tasks.exclusive import one_climb
from evalclimb.tasks.gates import Gates, approve_spend, check_budget, fix_start
from evalclimb.tasks.round import confirm, fixable_stall, record_round
from evalclimb.tasks.runs import start_run
from evalclimb.tasks.sealed import conclude, hand_over, name_winner, score_sealed, stored_opening

Approve = Literal["never", "spend", "patches"]


@flow(name="climb", flow_run_name="climb {project.spec.name}", persist_result=False)
async def climb(
    project: Project,
    resume: bool = False,
    force: bool = False,
    sample: int | None = None,
    approve: Approve = "never",
    overrides: dict[str, JsonValue] | None = None,
) -> ClimbResult:
    """Each step reads its state from the store, so a resume pays only for what is missing."""
    project = with_overrides(project, overrides or {}, resume)
    check_settings(project)
    async with one_climb(project):
        await build(project)
        ref = await start_run(project, "climb", resume, sample, {"overrides": overrides})
        if not has_started(ref):
            await pass_gates(ref, Gates(ref, force), approve)
        opening = stored_opening(ref) or await name_winner(ref, await play_rounds(ref, approve))
        result = await conclude(ref, opening, await score_sealed(ref, opening))
        return await hand_over(ref, result)


async def pass_gates(ref: RunRef, gates: Gates, approve: Approve) -> None:
    await check_budget(ref)
    if approve == "spend":
        await approve_spend(ref)
    graders = await validate(ref.project, ref.run)
    gates.check("grader", graders.problems, CheckFailedError)
    unreached = await prove_edits_reach(ref)
    gates.check("canary", [unreached] if unreached else [], CheckFailedError)
    floor = await noise(ref.project, ref.run)
    gates.check("noise", [] if floor.ready else floor.advice, InconclusiveError, **dict(floor))
    await fix_start(ref, floor, gates.forced)


async def play_rounds(ref: RunRef, approve: Approve) -> Stop:
    while True:
        state = load_climb(ref)
        if is_stalled(state) and not await fixable_stall(ref):
            return "stalled"
        if stop := limit_reached(state):
            return stop
        ruled = await climb_round(ref, len(state.rounds) + 1)
        if ruled is None:
            return "nothing_to_try"
        await record_round(ref, await confirm(ref, ruled) if approve == "patches" else ruled)
