"""The phases of a round as tasks. Each loads the climb afresh, so a retry decides the same."""

import logging
from collections.abc import Awaitable, Callable
from functools import partial

from evalclimb.engine.trials.run import LoadedRun
from evalclimb.engine.trials.score_table import ScoreTable
from evalclimb.engine.trials.trial import TrialKey
from evalclimb.ground.base.figures import counted
from evalclimb.presentation import climb as wording
from evalclimb.presentation import steps
from evalclimb.presentation.steps import Page
from evalclimb.stages.climb import search
from evalclimb.stages.climb.history import open_drafting
from evalclimb.stages.climb.preflight import Choices, can_patch
from evalclimb.stages.climb.proposers.brief import Goal
from evalclimb.stages.climb.proposers.drafting import DRAFTS
from evalclimb.stages.climb.proposers.stall import StallAnalysis
from evalclimb.stages.climb.rounds import ROUNDS, Round
from evalclimb.stages.climb.search import OpenRound
from evalclimb.stages.climb.start import (
    AWAITING_APPROVAL,
    load_climb,
    load_start,
    sealed_reserve,
    stall_step,
)
from evalclimb.stages.climb.state import Climb, Contender, Executor, Wanted
from evalclimb.stages.climb.tries import tried_keys
from evalclimb.tasks.approval import approve
from evalclimb.tasks.artifacts import links_of
from evalclimb.tasks.propose import draft, revised
from evalclimb.tasks.publisher import publish, publish_progress
from evalclimb.tasks.score import score
from evalclimb.tasks.stall import analyse_stall
from evalclimb.tasks.step import RetryableStep, StepResult, step
from evalclimb.tasks.tries import try_edits

log = logging.getLogger("evalclimb")


class RoundSoFar(StepResult[OpenRound]):
    """What a phase hands to the next. `trials` name the round's scores in the store."""

    def __init__(self, value: OpenRound, trials: frozenset[TrialKey]) -> None:
        super().__init__(value)
        self.trials = trials


class StoredExecutor:
    """Does a round's paid work, and takes from the store whatever is done already."""

    def __init__(self, run: LoadedRun, trials: frozenset[TrialKey] = frozenset()) -> None:
        self._run, self.climb, self.trials = run, load_climb(run, trials), trials

    async def draft(self, parent: str, goal: Goal) -> list[Contender]:
        run, climb = self._run, self.climb
        if not can_patch(run.context):
            return []
        limited = run.with_reserve(sealed_reserve(run, climb))
        drafting = open_drafting(limited, climb, parent, goal)
        trying = partial(try_edits, drafting, climb, len(self.trials))
        drafts = await draft(drafting, climb.spec.drafts, trying)
        tried = tried_keys(run, climb) - self.trials
        climb.train.record(run.scores[key] for key in tried)
        self.trials |= tried
        return [Contender(d.variant, tuple(d.patch.fixes) if d.patch else ()) for d in drafts]

    async def revise(self, parent: str, draft: str) -> str | None:
        limited = self._run.with_reserve(sealed_reserve(self._run, self.climb))
        drafting = open_drafting(limited, self.climb, parent, "quality")
        made = drafting.made_from([draft]) or await revised(drafting, draft)
        return made.variant if made else None

    async def merge(self, parent: str, parts: list[str]) -> str | None:
        merged = await open_drafting(self._run, self.climb, parent, "quality").merged(parts)
        return merged.variant if merged else None

    async def run_trials(self, stage: str, table: ScoreTable, wanted: Wanted) -> None:
        number, keys = len(self.climb.rounds) + 1, table.next_keys(wanted)
        limited = self._run.with_reserve(sealed_reserve(self._run, self.climb, wanted))
        table.record(await score(limited, f"round {number}: {stage}", keys, round=number))
        self.trials = self.trials.union(keys)


@step("propose", "round {number}: propose")
async def propose(run: LoadedRun, after: StepResult[object], number: int) -> RoundSoFar:
    executor = StoredExecutor(run)
    playing = await search.propose(executor.climb, executor)
    publish(steps.proposal(run, playing))
    return RoundSoFar(playing, executor.trials)


def _phase(
    name: str,
    play: Callable[[Climb, Executor, OpenRound], Awaitable[OpenRound]],
    page: Callable[[LoadedRun, Climb, OpenRound], Page],
) -> RetryableStep[[LoadedRun, RoundSoFar], RoundSoFar]:
    """Makes a task of one of the search's phases, with `page` as its artifact."""

    async def phase(run: LoadedRun, so_far: RoundSoFar) -> RoundSoFar:
        executor = StoredExecutor(run, so_far.trials)
        playing = await play(executor.climb, executor, so_far.value)
        publish(page(run, executor.climb, playing))
        return RoundSoFar(playing, executor.trials)

    return step(name, f"round {{so_far.value.number}}: {name}")(phase)


screen = _phase("screen", search.screen, partial(steps.screening, "drafts compared"))
revise = _phase("revise", search.revise, partial(steps.screening, "the best draft revised"))
train = _phase("train", search.train, partial(steps.measurement, "train"))
held_out = _phase("held-out", search.held_out, partial(steps.measurement, "held-out"))


@step("decide", "round {so_far.value.number}: decide")
async def decide(run: LoadedRun, so_far: RoundSoFar) -> StepResult[Round]:
    climb = load_climb(run, so_far.trials)
    ruled = _with_details(run, climb, search.decide(climb, so_far.value))
    publish(steps.decision(run, ruled))
    return StepResult(ruled)


def _with_details(run: LoadedRun, climb: Climb, ruled: Round) -> Round:
    """Adds what the search does not know: the patch, the model and the cost."""
    drafts = run.store.read(DRAFTS, run.id)
    own = [d for d in drafts if d.round == ruled.number]
    # Without a finalist, the draft that lasted longest stands for the round, or a refused one.
    shown = ruled.variant or max(
        ruled.discarded, key=lambda name: climb.train[name].attempted, default=None
    )
    patches = {d.variant: d.patch for d in (drafts if shown else own)}
    reason = wording.round_reason(ruled)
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


async def record_round(run: LoadedRun, decided: StepResult[Round]) -> StepResult[Round]:
    """Stores the round, after any approval, in a task that is named for its outcome."""
    played = decided.value
    asks = Choices.of(run.store, run.record).approve in ("patches", "both")
    if asks and played.decision == "kept" and not await _is_approved(run, played):
        reason = "It would have been kept, but a person said no."
        declined = {"decision": "reverted", "declined": True, "reason": reason}
        played = played.model_copy(update=declined)
    name = f"round {played.number}: {wording.outcome(played)}"
    return await _record.named(name)(run, decided, played)


async def _is_approved(run: LoadedRun, ruled: Round) -> bool:
    run.save(ruled, AWAITING_APPROVAL)  # for the report, which shows the patch
    links = await links_of(run.eval_file, run.id)
    question = steps.patch_question(run, ruled, links.report)
    return await approve(question, steps.rounds(run.store.read(ROUNDS, run.id)))


@step("record the round")
async def _record(run: LoadedRun, after: StepResult[object], played: Round) -> StepResult[Round]:
    rounds = run.store.read(ROUNDS, run.id)
    if len(rounds) < played.number:  # a write that seemed to fail may have arrived
        run.store.append(ROUNDS, [played], run.id)
        rounds.append(played)
    moves = f" Train {wording.moved(played.train)}, held-out {wording.moved(played.heldout)}."
    log.info(
        "Round %d: %s.%s", played.number, wording.outcome(played), moves if played.train else ""
    )
    so_far = f"No result yet, after {counted(len(rounds), 'round')}"
    publish_progress(steps.rounds(rounds), heading=so_far)
    return StepResult(played)


@step("stall analysis")
async def explain_stall(run: LoadedRun, after: StepResult[object]) -> StepResult[StallAnalysis]:
    """Sorts the remaining train failures by cause, and stores that for the loop to read."""
    climb = load_climb(run)
    limited, name = run.with_reserve(sealed_reserve(run, climb)), stall_step(len(climb.rounds))
    analysis = await analyse_stall(limited, climb.incumbent, name, climb.train.cases.ids)
    publish(steps.stall(run, analysis))
    return StepResult(analysis)
