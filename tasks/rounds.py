"""Carries out the steps that `climb.search` asks for, and records its decision."""

import logging

from evalclimb.engine.trials.run import LoadedRun
from evalclimb.engine.trials.score_table import ScoreTable
from evalclimb.presentation import climb as wording
from evalclimb.stages.climb.history import open_drafting
from evalclimb.stages.climb.preflight import can_patch
from evalclimb.stages.climb.proposers.brief import Goal
from evalclimb.stages.climb.proposers.drafting import DRAFTS
from evalclimb.stages.climb.rounds import ROUNDS, Round
from evalclimb.stages.climb.search import play_round
from evalclimb.stages.climb.start import load_start, sealed_reserve, stall_step
from evalclimb.stages.climb.state import Climb, Contender, Wanted
from evalclimb.tasks.approval import approve
from evalclimb.tasks.artifacts import ask_about_round, publish_rounds
from evalclimb.tasks.propose import draft
from evalclimb.tasks.score import score
from evalclimb.tasks.stall import analyse_stall

log = logging.getLogger("evalclimb")


class StoredExecutor:
    """Does a round's paid work, and takes from the store whatever is done already."""

    def __init__(self, run: LoadedRun, climb: Climb) -> None:
        self._run, self._climb, self._number = run, climb, len(climb.rounds) + 1

    async def draft(self, parent: str, goal: Goal) -> list[Contender]:
        run, climb = self._run, self._climb
        if not can_patch(run.eval_file, run.context.by_hand):
            return []
        limited = run.with_reserve(sealed_reserve(run, climb))
        drafts = await draft(open_drafting(limited, climb, parent, goal), climb.spec.drafts)
        return [Contender(d.variant, tuple(d.patch.fixes) if d.patch else ()) for d in drafts]

    async def merge(self, parent: str, parts: list[str]) -> str | None:
        merged = await open_drafting(self._run, self._climb, parent, "quality").merged(parts)
        return merged.variant if merged else None

    async def run_trials(self, stage: str, table: ScoreTable, wanted: Wanted) -> None:
        run, label = self._run, f"round {self._number}: {stage}"
        limited = run.with_reserve(sealed_reserve(run, self._climb, wanted))
        table.record(await score(limited, label, table.next_keys(wanted), round=self._number))


async def play(run: LoadedRun, climb: Climb) -> Round | None:
    """Returns the next round's record, or None if there is nothing to try."""
    ruled = await play_round(climb, StoredExecutor(run, climb))
    return _with_details(run, climb, ruled) if ruled else None


def _with_details(run: LoadedRun, climb: Climb, ruled: Round) -> Round:
    """Adds what the search does not know: the patch, the model and the cost."""
    drafts = run.store.read(DRAFTS, run.id)
    own = [d for d in drafts if d.round == ruled.number]
    # Without a finalist, the draft that lasted longest stands for the round, or a refused one.
    shown = ruled.variant or max(
        ruled.discarded, key=lambda name: climb.train[name].attempted, default=None
    )
    patches = {d.variant: d.patch for d in (drafts if shown else own)}
    reason = ruled.reason
    if ruled.decision == "refused" and own:
        reason = " ".join(dict.fromkeys(d.refusal or "" for d in own))
    variant = run.variants[ruled.variant or ruled.parent]
    before = [load_start(run).budget.spent_usd, *(earlier.cost_usd for earlier in climb.rounds)]
    total = run.spend.usd
    return ruled.model_copy(
        update={
            "run": run.id,
            "patch": patches.get(shown),
            "model": variant.model,
            "effort": variant.effort,
            "reason": reason,
            "cost_usd": None if total is None else max(total - sum(filter(None, before)), 0),
        }
    )


async def approve_patch(run: LoadedRun, ruled: Round) -> Round:
    """Lets a person veto a patch that the keep rule has kept."""
    if ruled.decision != "kept" or await approve(await ask_about_round(run, ruled)):
        return ruled
    reason = "It would have been kept, but a person said no."
    return ruled.model_copy(update={"decision": "reverted", "declined": True, "reason": reason})


async def record_round(run: LoadedRun, ruled: Round) -> None:
    run.store.append(ROUNDS, [ruled], run.id)
    moves = f" Train {wording.moved(ruled.train)}, held-out {wording.moved(ruled.heldout)}."
    log.info("Round %d: %s.%s", ruled.number, wording.outcome(ruled), moves if ruled.train else "")
    await publish_rounds(run)


async def explain_stall(run: LoadedRun, climb: Climb) -> None:
    """Sorts the remaining train failures by cause, and stores that for the loop to read."""
    limited, step = run.with_reserve(sealed_reserve(run, climb)), stall_step(len(climb.rounds))
    await analyse_stall(limited, climb.incumbent, step, climb.train.cases.ids)
