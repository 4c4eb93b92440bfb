"""The climb's loop: what to do next, and the phases of one round.

A phase depends only on the climb's scores and on what the phase before it returned.
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from typing import Literal

import numpy as np

from evalclimb.engine.trials.score_table import Mask, ScoreTable
from evalclimb.engine.verdicts.comparison import Comparison
from evalclimb.ground.base.errors import BudgetError
from evalclimb.ground.stats.interval import Floats
from evalclimb.stages.climb import ladder
from evalclimb.stages.climb.keep import keep_rule, on_split
from evalclimb.stages.climb.rounds import Change, Move, Round, Stop, flags
from evalclimb.stages.climb.screening import Screened, forecast, race_drafts
from evalclimb.stages.climb.state import (
    LEAST_SAMPLE,
    Climb,
    Contender,
    Executor,
    count_trials,
    one_each,
)

# A change is a close call within this many standard errors of its bar: more on a roomy budget.
_LEAST_DOUBT, _MOST_DOUBT = 0.25, 1.0
# Times `repeats`: the most trials of one case in a close call, and for an incumbent.
_CLOSE_CALL_TRIALS, MOST_TRIALS = 2, 4
# A split is left unfinished once its whole is this many standard errors from changing sign.
_SETTLED = 1.0
_ROOMY = 20  # passes over train and held-out that the budget pays for
_ENOUGH_FAILURES = 25  # for a proposer to read
_NOT_SCREENED = Screened(None)


def next_step(climb: Climb) -> Literal["round", "stall_analysis"] | Stop:
    """Returns what a climb in this state does next, or why it stops."""
    if climb.rounds and climb.rounds[-1].was_cut_short:
        return "budget"
    stalled, stall_rounds = _stalled_rounds(climb), climb.spec.stall_rounds
    if stalled and len(stalled) % stall_rounds == 0:
        fixable = climb.fixable_stalls.get(len(climb.rounds))
        if fixable is None and climb.spec.objective == "quality":
            return "stall_analysis"
        # A proposer that gives no usable patch should not be paid until the budget is gone.
        by_default = climb.has_budget and any(played.trials for played in stalled[:stall_rounds])
        goes_on = climb.spec.on_stall == "continue" if climb.spec.states("on_stall") else by_default
        if not (fixable and goes_on):
            return "stalled"
    if len(climb.rounds) >= climb.max_rounds:
        return "max_rounds"
    return "budget" if climb.trials_left() < 0 else "round"


def _stalled_rounds(climb: Climb) -> list[Round]:
    """Returns the rounds since the last keep, the latest first."""

    def brought_nothing(played: Round) -> bool:
        # The ladder ends by itself, so its rounds never count towards a stall.
        found_one = played.decision == "kept" or played.declined
        return not found_one and played.move in ("improve", "shorten")

    return list(takewhile(brought_nothing, reversed(climb.rounds)))


def _unsteady(noise: Floats) -> Mask:
    unsteady: Mask = noise >= 0.75 * noise.mean()
    return unsteady


@dataclass(frozen=True)
class OpenRound:
    """What the phases of a round have found so far. Each phase returns a new one."""

    number: int
    move: Move
    parent: str
    attempted_before: int
    """The climb's trials when the round began."""
    contenders: tuple[Contender, ...] = ()
    screened: Screened = _NOT_SCREENED
    goes_on: bool = True
    """False once only the decision is left."""
    has_nothing_to_try: bool = False
    out_of_budget: bool = False

    def cut_short(self) -> "OpenRound":
        return replace(self, goes_on=False, out_of_budget=True)

    def trials_left(self, climb: Climb, candidate: str | None = None) -> float:
        return climb.trials_left(climb.attempted - self.attempted_before, candidate)


async def play_round(climb: Climb, executor: Executor) -> Round | None:
    """Plays a round in memory. The climb flow runs the same phases, each as a task."""
    playing = await propose(climb, executor)
    if playing.has_nothing_to_try:
        return None
    for phase in (screen, train, held_out):
        if playing.goes_on:
            playing = await phase(climb, executor, playing)
    return decide(climb, playing)


async def propose(climb: Climb, executor: Executor) -> OpenRound:
    """Opens a round: chooses its move, and gets the drafts that compete in it."""
    number = len(climb.rounds) + 1
    playing = OpenRound(number, ladder.first_move(climb), climb.incumbent, climb.attempted)
    try:
        if climb.model_options and not climb.rounds:
            await executor.run_trials("probe the ladder", climb.train, ladder.probe(climb))
        move, parent = ladder.next_move(climb)
        playing = replace(playing, move=move, parent=parent)
        if move == "switch":
            return playing
        await _gather_evidence(climb, executor, parent)
        await _remeasure(climb, executor, playing)
        drafts = await executor.draft(parent, "shorten" if move == "shorten" else "quality")
    except BudgetError:
        return playing.cut_short()
    contenders = (*_runners_up(climb, parent), *drafts)
    return replace(
        playing,
        contenders=contenders,
        goes_on=any(contender.variant for contender in contenders),
        has_nothing_to_try=not contenders and move != "repair",
    )


async def screen(climb: Climb, executor: Executor, playing: OpenRound) -> OpenRound:
    """Picks at most one finalist, on train cases alone."""
    if playing.move == "switch":
        return replace(playing, screened=Screened(playing.parent, discarded=ladder.pruned(climb)))
    field = {draft.variant: draft for draft in playing.contenders if draft.variant}
    try:
        found = await race_drafts(
            climb, executor, playing.parent, field, playing.trials_left(climb)
        )
    except BudgetError:
        return playing.cut_short()
    return replace(playing, screened=found, goes_on=found.finalist is not None)


async def train(climb: Climb, executor: Executor, playing: OpenRound) -> OpenRound:
    """Measures the finalist on train. The round goes on only if it is up there."""
    finalist = playing.screened.finalist
    assert finalist
    try:
        await _measure(climb, executor, playing, "train", climb.train)
    except BudgetError:
        return playing.cut_short()
    verdict, _ = on_split(climb, climb.train, finalist)
    return replace(playing, goes_on=verdict.passed)


async def held_out(climb: Climb, executor: Executor, playing: OpenRound) -> OpenRound:
    """Measures the finalist on cases that its proposer has not seen."""
    try:
        await _measure(climb, executor, playing, "held-out", climb.heldout)
    except BudgetError:
        return playing.cut_short()
    return replace(playing, goes_on=False)


def decide(climb: Climb, playing: OpenRound) -> Round:
    """Returns the round's record."""
    finalist, screened = playing.screened.finalist, playing.screened
    played = partial(
        Round,
        number=playing.number,
        move=playing.move,
        incumbent=climb.incumbent,
        parent=playing.parent,
        variant=finalist,
        discarded=screened.discarded,
        waiting=screened.waiting,
        trials=climb.attempted - playing.attempted_before,
    )
    if playing.out_of_budget:
        return played(decision="inconclusive", reason="The budget ran out during this round.")
    if not finalist and screened.discarded:
        return played(decision="reverted", reason="Screening on train discarded every draft.")
    if not finalist:
        return played(decision="refused", reason="No usable patch was offered.")
    verdict, train, heldout = ruling = keep_rule(climb, finalist)
    improving = playing.move == "improve"
    return played(
        decision=ruling.decision,
        decided_by=verdict,
        overfit=ruling.overfit and playing.move != "switch",
        flags=flags(climb.rounds, train, heldout, verdict.passed) if heldout and improving else (),
        train=train,
        heldout=heldout,
        shift=_shift(climb, finalist, train) if verdict.passed else None,
    )


async def _gather_evidence(climb: Climb, executor: Executor, parent: str) -> None:
    """Runs the parent on the train cases that it has not run, if it has shown few failures."""
    not_run = climb.train[parent].attempts == 0
    if not_run.any() and (climb.train[parent].means() < 1).sum() < _ENOUGH_FAILURES:
        await executor.run_trials("train, the rest", climb.train, {parent: one_each(not_run)})


async def _remeasure(climb: Climb, executor: Executor, playing: OpenRound) -> None:
    """Repeats the incumbent's unsteady cases once more, if the budget is roomy.

    It was kept partly for its luck, which would otherwise count against every later patch.
    """
    name = climb.incumbent
    passes = climb.allowance / (len(climb.train) + len(climb.heldout))
    if not (climb.within and climb.may_sample and _ROOMY <= passes < math.inf):
        return
    for stage, table in (("train", climb.train), ("held-out", climb.heldout)):
        noise = forecast(table, name, climb.within).noise
        more = _unsteady(noise) & (table[name].attempts < MOST_TRIALS * climb.repeats)
        if 0 < more.sum() <= playing.trials_left(climb):
            await executor.run_trials(
                f"{stage}, the incumbent again", table, {name: one_each(more)}
            )


def _runners_up(climb: Climb, parent: str) -> list[Contender]:
    last = climb.rounds[-1] if climb.rounds else None
    waiting = last.waiting if last and last.parent == parent else ()
    return [Contender(variant) for variant in waiting]


async def _measure(
    climb: Climb, executor: Executor, playing: OpenRound, stage: str, table: ScoreTable
) -> None:
    """Runs the finalist on a split, for as long as its result there is in doubt."""
    candidate = playing.screened.finalist
    assert candidate
    # Screening chose its cases, so only those drawn at random can speak for the rest.
    screened = table[candidate].attempts > 0
    order = np.random.default_rng(climb.seed).permutation(len(table))
    order, drawn = order[~screened[order]], np.zeros(len(table), bool)
    size = max(LEAST_SAMPLE, len(table) // 5) if climb.may_sample else len(table)
    for start in range(0, max(len(order), 1), size):
        is_last = len(order) - start < 1.5 * size
        batch = order[start : None if is_last else start + size]
        owed = max(climb.fewest_cases(table) - int((screened | drawn).sum()), 0)
        if climb.may_sample:
            affordable = max(playing.trials_left(climb, candidate), 0) + owed
            batch = batch[: int(min(affordable, len(batch)))]
        drawn[batch] = True
        lacking = {
            name: (screened | drawn) * (climb.first_repeats - table[name].attempts).clip(0)
            for name in (climb.reference, candidate)
        }
        await executor.run_trials(stage, table, lacking)
        if is_last or len(batch) < size or _is_settled(climb, table, candidate, screened, drawn):
            break
    if (screened | drawn).all() and climb.within and not climb.is_plain:
        trials_left = playing.trials_left(climb, candidate)
        await _repeat(climb, executor, stage, table, candidate, trials_left)


def _is_settled(
    climb: Climb, table: ScoreTable, candidate: str, screened: Mask, drawn: Mask
) -> bool:
    """Returns whether the cases that have not run are unlikely to change the sign."""
    before, after = Comparison(table[climb.reference], table[candidate]).case_means()
    moved = after - before
    if np.isnan(moved[screened | drawn]).any():
        return False
    known, sample = moved[screened | drawn].sum(), moved[drawn]
    rest = len(table) - (screened | drawn).sum()
    variance = np.append(sample, [1, -1]).var(ddof=1) * rest * (1 + rest / len(sample))
    z = (known + rest * sample.mean()) / math.sqrt(variance)
    return bool(z > _SETTLED if known > 0 else z < -_SETTLED)


async def _repeat(
    climb: Climb,
    executor: Executor,
    stage: str,
    table: ScoreTable,
    candidate: str,
    trials_left: float,
) -> None:
    """Repeats the unsteady cases on both sides while the call is close, in either direction."""
    sides = {name: table[name] for name in (climb.reference, candidate)}
    bar = 0 if climb.spec.objective == "quality" else -climb.spec.margin
    room = climb.pace(trials_left) / (len(climb.train) + len(climb.heldout))
    doubt = min(_LEAST_DOUBT * max(room, 1), _MOST_DOUBT)
    noise = forecast(table, climb.reference, climb.within).noise
    unsteady = _unsteady(noise)
    for repeat in range(2, _CLOSE_CALL_TRIALS * climb.repeats + 1):
        moved = Comparison(table[climb.reference], table[candidate]).differences()
        error = math.sqrt(sum((noise / s.attempts).sum() for s in sides.values())) / len(table)
        if len(moved) == 0 or abs(moved.mean() - bar) > doubt * error:
            return
        more = {name: one_each(unsteady & (s.attempts < repeat)) for name, s in sides.items()}
        trials = count_trials(more)
        if trials > trials_left:
            return
        trials_left -= trials
        if trials:
            await executor.run_trials(f"{stage}, repeat {repeat}", table, more)


def _shift(climb: Climb, candidate: str, on_train: Change) -> float:
    """Returns the variance of the per-case change on train, less what repeats would remove."""
    sides = (climb.train[climb.incumbent], climb.train[candidate])
    ran = sides[1].attempts > 0
    noise = climb.within * sum(float((1 / side.attempts[ran]).mean()) for side in sides)
    return max(on_train.variance - noise, 0)
