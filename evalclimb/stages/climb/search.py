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
from evalclimb.stages.climb import ladder
from evalclimb.stages.climb.keep import keep_rule, on_split
from evalclimb.stages.climb.rounds import Change, Move, Round, Stop, flags
from evalclimb.stages.climb.screening import Screened, forecast, holds_up, race_drafts
from evalclimb.stages.climb.state import (
    BATCH,
    Climb,
    Contender,
    Executor,
    fewest_cases,
    one_each,
)

MOST_TRIALS = 4
"""Times `repeats`: the most trials of one case for an incumbent."""
# A split is left unfinished once its whole is a standard error from changing sign. With fewer cases
# than this it must be more, in proportion.
_SETTLING_CASES = 3 * BATCH
_ROOMY = 20  # passes over train and held-out that the budget pays for
_ENOUGH_FAILURES = 2 * BATCH  # for a proposer to read
_EVIDENCE_SHARE = 0.2  # of the trials that are left
_NOT_SCREENED = Screened(None)


def next_step(climb: Climb) -> Literal["round", "stall_analysis"] | Stop:
    """Returns what a climb in this state does next, or why it stops."""
    if climb.rounds and climb.rounds[-1].was_cut_short:
        return "budget"
    stalled, stall_rounds = stalled_rounds(climb), climb.spec.stall_rounds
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


def stalled_rounds(climb: Climb) -> list[Round]:
    """Returns the rounds since the last keep, the latest first."""

    def brought_nothing(played: Round) -> bool:
        # The ladder ends by itself, so its rounds never count towards a stall.
        found_one = played.decision == "kept" or played.declined
        return not found_one and played.move in ("improve", "shorten")

    return list(takewhile(brought_nothing, reversed(climb.rounds)))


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
    for phase in (screen, revise, train, held_out):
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
        await _gather_evidence(climb, executor, playing, parent)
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


def revisions(climb: Climb, playing: OpenRound) -> int:
    """Returns how often this round's finalist may be revised."""
    return climb.revisions if playing.move in ("improve", "repair") and not climb.is_plain else 0


async def revise(climb: Climb, executor: Executor, playing: OpenRound) -> OpenRound:
    """Shows the finalist's failures to its proposer. A revision that holds up takes its place."""
    try:
        for _ in range(revisions(climb, playing)):
            finalist, screened = playing.screened.finalist, playing.screened
            assert finalist
            await _gather_evidence(climb, executor, playing, finalist)
            trials_left = playing.trials_left(climb, finalist)
            if trials_left < 3 * BATCH:
                break
            revision = await executor.revise(playing.parent, finalist)
            if not revision:
                break
            won = await holds_up(climb, executor, finalist, revision, trials_left)
            winner, loser = (revision, finalist) if won else (finalist, revision)
            screened = screened._replace(finalist=winner, discarded=(*screened.discarded, loser))
            playing = replace(playing, screened=screened)
            if not won:
                break
    except BudgetError:
        return playing.cut_short()
    return playing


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
        tried = (climb.train[draft] for draft in screened.discarded)
        all_fail = all(0 < it.attempted == it.app_failures.sum() for it in tried)
        reason = "Screening on train discarded every draft."
        return played(decision="reverted", reason=reason, flags=("drafts_fail",) * all_fail)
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


async def _gather_evidence(
    climb: Climb, executor: Executor, playing: OpenRound, variant: str
) -> None:
    """Runs a variant on more of train until it shows enough failures, as the budget allows."""
    scores, most = climb.train[variant], playing.trials_left(climb, variant) * _EVIDENCE_SHARE
    while (scores.means() < 1).sum() < _ENOUGH_FAILURES and not (ran := scores.attempts > 0).all():
        size = max(BATCH, ran.sum() // 2)
        if size > most and ran.any():
            return
        most -= size
        more = one_each(climb.with_next(climb.train, ran, size) & ~ran)
        await executor.run_trials("train, more evidence", climb.train, {variant: more})


async def _remeasure(climb: Climb, executor: Executor, playing: OpenRound) -> None:
    """Repeats the incumbent's unsteady cases once more, if the budget is roomy.

    It was kept partly for its luck, which would otherwise count against every later patch.
    """
    name = climb.incumbent
    passes = climb.allowance / (len(climb.train) + len(climb.heldout))
    if not (climb.within and climb.may_sample and _ROOMY <= passes < math.inf):
        return
    for stage, table in (("train", climb.train), ("held-out", climb.heldout)):
        if not table[name].attempted:
            continue
        noise = forecast(table, name, climb.within).noise
        more = (noise >= 0.75 * noise.mean()) & (table[name].attempts < MOST_TRIALS * climb.repeats)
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
    screened = done = climb.compared(table, candidate)
    while True:
        drawn = done & ~screened
        owed = max(fewest_cases(table, climb.may_sample) - int(done.sum()), 0)
        affordable = owed + max(playing.trials_left(climb, candidate), 0) // 2
        size = min(max(BATCH, drawn.sum() // 2), affordable) if climb.may_sample else len(table)
        done = climb.with_next(table, done, int(size))
        await executor.run_trials(stage, table, climb.lacking(table, candidate, done))
        if not size or done.all() or _is_settled(climb, table, candidate, done, screened):
            break


def _is_settled(
    climb: Climb, table: ScoreTable, candidate: str, done: Mask, screened: Mask
) -> bool:
    """Returns whether the cases that have not run are unlikely to change the sign."""
    before, after = Comparison(table[climb.reference], table[candidate]).case_means()
    moved = after - before
    if np.isnan(moved[done]).any():
        return False
    known, sample, rest = moved[done].sum(), moved[done & ~screened], (~done).sum()
    variance = np.append(sample, [1, -1]).var(ddof=1) * rest * (1 + rest / len(sample))
    z = (known + rest * sample.mean()) / math.sqrt(variance)
    needed = max(_SETTLING_CASES / len(sample), 1)
    return bool(z > needed if known > 0 else z < -needed)


def _shift(climb: Climb, candidate: str, on_train: Change) -> float:
    """Returns the variance of the per-case change on train, less what repeats would remove."""
    sides = (climb.train[climb.incumbent], climb.train[candidate])
    ran = (sides[0].attempts > 0) & (sides[1].attempts > 0)
    noise = climb.within * sum(float((1 / side.attempts[ran]).mean()) for side in sides)
    return max(on_train.variance - noise, 0)
