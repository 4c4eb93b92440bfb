"""One round of a climb, and when to stop."""

from itertools import takewhile
from typing import NamedTuple

from evalclimb.climb import ladder
from evalclimb.climb.board import Board
from evalclimb.climb.compare import change, measure, measured_shift, saving
from evalclimb.climb.flags import flags
from evalclimb.climb.guardrails import regression
from evalclimb.climb.keep import Ruling, keep_rule, shortfall
from evalclimb.climb.purse import Purse
from evalclimb.climb.record import Change, Move, Round, Stop
from evalclimb.climb.screen import Screened, screen
from evalclimb.climb.state import Climb, Contender, Propose, Steps
from evalclimb.errors import BudgetError

OUT_OF_BUDGET = Ruling("inconclusive", "The budget ran out during this round.")


class Played(NamedTuple):
    """What a round did. Its trials are on the boards."""

    move: Move
    parent: str
    screened: Screened
    trials: int
    cut_short: bool


def is_stalled(climb: Climb) -> bool:
    """True again after each further `stall_rounds`, for a climb that goes on."""
    stalled = len(list(takewhile(_brought_nothing, reversed(climb.rounds))))
    return stalled > 0 and stalled % climb.spec.stall_rounds == 0 and not _was_cut_short(climb)


def limit_reached(climb: Climb) -> Stop | None:
    if _was_cut_short(climb):
        return "budget"
    if len(climb.rounds) >= climb.spec.max_rounds:
        return "max_rounds"
    return "budget" if Purse(climb).spare() < 0 else None


def play_round(climb: Climb) -> Steps[Played | None]:
    """Drafts, screens, and measures one candidate. None if there is nothing to try."""
    purse, screened = Purse(climb), Screened(None)
    move, parent = ladder.first_move(climb), climb.incumbent
    try:
        if climb.rungs and not climb.rounds:
            yield ladder.probe(climb)
        move, parent = ladder.next_move(climb)
        if move == "switch":
            screened = Screened(parent, discarded=ladder.pruned(climb))
        else:
            drafts = yield Propose(parent, "shorten" if move == "shorten" else "quality")
            field = _runners_up(climb, parent) | {d.variant: d for d in drafts if d.variant}
            if not (drafts or field or move == "repair"):
                return None
            screened = yield from screen(climb, parent, field, purse.spare())
        if finalist := screened.finalist:
            yield from measure(climb, "train", climb.train, finalist, purse.spare(finalist))
            if shortfall(_change(climb, climb.train, finalist), climb.spec) is None:
                spare = purse.spare(finalist)
                yield from measure(climb, "held-out", climb.heldout, finalist, spare)
    except BudgetError:
        return Played(move, parent, screened, purse.used(), cut_short=True)
    return Played(move, parent, screened, purse.used(), cut_short=False)


def decide(climb: Climb, played: Played) -> Round:
    finalist, train, heldout = played.screened.finalist, None, None
    if played.cut_short:
        ruling = OUT_OF_BUDGET
    elif finalist:
        train = _change(climb, climb.train, finalist)
        if climb.heldout[finalist].attempted:
            heldout = _change(climb, climb.heldout, finalist)
        broken = regression(climb, finalist) if heldout else None
        ruling = keep_rule(train, heldout, broken, climb.spec, climb.max_unscored)
    elif played.screened.discarded:
        ruling = Ruling("reverted", "Screening on train discarded every draft.")
    else:
        ruling = Ruling("refused", "No usable patch was offered.")
    kept, improving = ruling.decision == "kept", played.move == "improve"
    shift = measured_shift(climb, finalist, train) if finalist and train and kept else None
    return Round(
        number=len(climb.rounds) + 1,
        move=played.move,
        incumbent=climb.incumbent,
        parent=played.parent,
        variant=finalist,
        decision=ruling.decision,
        reason=ruling.reason,
        overfit=ruling.overfit and played.move != "switch",
        flags=flags(climb.rounds, train, heldout, kept) if improving and train and heldout else (),
        train=train,
        heldout=heldout,
        shift=shift,
        discarded=played.screened.discarded,
        waiting=played.screened.waiting,
        trials=played.trials,
    )


def _brought_nothing(played: Round) -> bool:
    """The ladder ends by itself, so its rounds never count towards a stall."""
    return played.decision != "kept" and played.move in ("improve", "shorten")


def _was_cut_short(climb: Climb) -> bool:
    return bool(climb.rounds) and climb.rounds[-1].reason == OUT_OF_BUDGET.reason


def _runners_up(climb: Climb, parent: str) -> dict[str, Contender]:
    last = climb.rounds[-1] if climb.rounds else None
    waiting = last.waiting if last and last.parent == parent else ()
    return {variant: Contender(variant) for variant in waiting}


def _change(climb: Climb, board: Board, candidate: str) -> Change:
    if climb.spec.objective == "quality":
        return change(board, climb.incumbent, candidate)
    saved = saving(board, climb.incumbent, candidate, climb.spec.objective)
    return change(board, climb.baseline, candidate).model_copy(update={"saving": saved})
