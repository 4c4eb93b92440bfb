"""Carries out the steps that `climb.search` asks for, and records its decision."""

import logging

from evalclimb.climb import wording
from evalclimb.climb.history import history
from evalclimb.climb.preflight import can_patch
from evalclimb.climb.record import ROUNDS, Round
from evalclimb.climb.search import Played, decide, play_round
from evalclimb.climb.state import Climb, Contender, Measure, Propose
from evalclimb.climb.stored import load_climb, load_start, reserving, stall_step
from evalclimb.errors import BudgetError
from evalclimb.models.spend import spent
from evalclimb.project import RunRef
from evalclimb.proposers.draft import DRAFTS
from evalclimb.store.runs import load_variants
from evalclimb.tasks import climb_artifacts
from evalclimb.tasks.approval import approve
from evalclimb.tasks.propose import draft
from evalclimb.tasks.score import score
from evalclimb.tasks.stall import analyse_stall
from evalclimb.tasks.step import step

log = logging.getLogger("evalclimb")


async def play(ref: RunRef, number: int) -> Played | None:
    climb = load_climb(ref)
    steps = play_round(climb)
    try:
        asked = next(steps)
        while True:
            capped = reserving(ref, climb, asked.wanted if isinstance(asked, Measure) else ())
            try:
                answer = await _carry_out(capped, climb, number, asked)
            except BudgetError as error:
                asked = steps.throw(error)
            else:
                asked = steps.send(answer)
    except StopIteration as end:
        played: Played | None = end.value
        return played


async def _carry_out(
    ref: RunRef, climb: Climb, number: int, asked: Propose | Measure
) -> list[Contender]:
    if isinstance(asked, Measure):
        keys = asked.board.keys(asked.wanted)
        asked.board.record(await score(ref, f"round {number}: {asked.stage}", keys))
        return []
    if not can_patch(ref.project):
        return []
    tried = history(ref, climb.rounds, asked.parent)
    seen = {climb.baseline, *(name for played in climb.rounds for name in played.variants)}
    drafts = await draft(ref, number, asked.parent, tried, climb.spec.drafts, asked.goal, seen)
    return [Contender(d.variant, tuple(d.patch.fixes) if d.patch else ()) for d in drafts]


@step
async def decide_round(ref: RunRef, played: Played) -> Round:
    store, climb = ref.store, load_climb(ref, with_open_round=True)
    ruled, drafts = decide(climb, played), store.read(DRAFTS, ref.run)
    own = [d for d in drafts if d.round == ruled.number]
    # Without a finalist, the draft that lasted longest stands for the round, or a refused one.
    shown = ruled.variant or max(
        ruled.discarded, key=lambda name: climb.train[name].attempted, default=None
    )
    patches = {d.variant: d.patch for d in (drafts if shown else own)}
    reason = ruled.reason
    if ruled.decision == "refused" and own:
        reason = " ".join(dict.fromkeys(d.refusal or "" for d in own))
    variant = load_variants(store, ref.run)[ruled.variant or ruled.parent]
    before = [load_start(ref).budget.spent_usd, *(earlier.cost_usd for earlier in climb.rounds)]
    total = spent(store, ref.run).usd
    return ruled.model_copy(
        update={
            "run": ref.run,
            "patch": patches.get(shown),
            "model": variant.model,
            "effort": variant.effort,
            "reason": reason,
            "cost_usd": None if total is None else max(total - sum(filter(None, before)), 0),
        }
    )


async def confirm(ref: RunRef, ruled: Round) -> Round:
    """Lets a person veto a patch that the keep rule has kept."""
    if ruled.decision != "kept":
        return ruled
    if await approve(f"# Keep this change?\n\n{climb_artifacts.round_details(ref, ruled)}"):
        return ruled
    veto = {"decision": "reverted", "reason": "It passed the keep rule, but was not approved."}
    return ruled.model_copy(update=veto)


@step
async def record_round(ref: RunRef, ruled: Round) -> None:
    ref.store.append(ROUNDS, [ruled], ref.run)
    moves = f" Train {wording.moved(ruled.train)}, held-out {wording.moved(ruled.heldout)}."
    log.info("Round %d: %s.%s", ruled.number, ruled.decision, moves if ruled.train else "")
    await climb_artifacts.publish_round(ref, ruled)


async def fixable_stall(ref: RunRef) -> bool:
    """Sorts the remaining train failures by cause. True if the climb should go on."""
    climb = load_climb(ref)
    if climb.spec.objective != "quality":
        return False
    name = stall_step(len(climb.rounds))
    analysis = await analyse_stall(reserving(ref, climb), climb.incumbent, name)
    return climb.spec.on_stall == "continue" and analysis.fixable
