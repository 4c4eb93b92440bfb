"""One variant against another on one split, with repeats spent only on a close call."""

import math

from evalclimb.climb.board import Board
from evalclimb.climb.forecast import forecast
from evalclimb.climb.record import Change
from evalclimb.climb.state import Climb, Measure, Steps
from evalclimb.stats.interval import Estimate, paired, relative_saving

# A change is a close call within this many standard errors of its bar: more on a roomy budget.
_LEAST_DOUBT, _MOST_DOUBT = 0.25, 1.0
CLOSE_CALL_FACTOR = 2  # times `repeats`: the most trials that a close call gives one case


def change(board: Board, reference: str, candidate: str, level: float = 0.95) -> Change:
    old, new = board[reference], board[candidate]
    old_means, new_means = old.means(), new.means()
    before, after = board.pair(old_means, new_means)
    scored, attempted = new.scored, new.attempted
    strict = None
    if scored < attempted and scored * old.attempted <= old.scored * attempted:
        shared, as_failures = board.pair(old_means, new.means_if_unscored(0))
        strict = paired(as_failures - shared).mean
    return Change(
        **dict(paired(after - before, level)),
        variance=(after - before).var(ddof=1) if len(before) > 1 else 0,
        before=before.sum() / max(len(before), 1),
        after=after.sum() / max(len(after), 1),
        scored=scored,
        attempted=attempted,
        strict=strict,
        fixed=board.named((old_means < 0.5) & (new_means > 0.5)),
        broken=board.named((old_means > 0.5) & (new_means < 0.5)),
    )


def saving(
    board: Board, reference: str, candidate: str, measure: str, level: float = 0.95
) -> Estimate | None:
    old, new = board[reference].means(measure), board[candidate].means(measure)
    return relative_saving(*board.pair(old, new), level)


def measure(climb: Climb, stage: str, board: Board, candidate: str, spare: float) -> Steps[None]:
    """Runs a candidate on every case, then repeats the unsteady ones while the call is close.

    The test for a close call is symmetric, so repeats favour neither side. `spare` is the most
    trials that they may take.
    """
    sides = {name: board[name] for name in (climb.reference, candidate)}
    missing = {name: (climb.first_repeats - e.attempts).clip(0) for name, e in sides.items()}
    yield Measure(stage, board, missing)
    if climb.within == 0 or climb.is_plain:
        return
    bar = 0 if climb.spec.objective == "quality" else -climb.spec.margin
    room = climb.pace(spare) / (len(climb.train) + len(climb.heldout))
    doubt = min(_LEAST_DOUBT * max(room, 1), _MOST_DOUBT)
    noise = forecast(board, climb.reference, climb.within).noise
    unsteady = noise >= 0.75 * noise.mean()
    for repeat in range(2, CLOSE_CALL_FACTOR * climb.repeats + 1):
        before, after = board.pair(*(entry.means() for entry in sides.values()))
        error = math.sqrt(sum((noise / e.attempts).sum() for e in sides.values())) / len(board)
        if len(before) == 0 or abs((after - before).mean() - bar) > doubt * error:
            return
        more = {name: 1 * (unsteady & (e.attempts < repeat)) for name, e in sides.items()}
        step = Measure(f"{stage}, repeat {repeat}", board, more)
        if step.trials > spare:
            return
        spare -= step.trials
        if step.trials:
            yield step


def measured_shift(climb: Climb, candidate: str, on_train: Change) -> float:
    """The variance of the per-case change on train, less the part that repeats would remove."""
    sides = (climb.train[climb.incumbent], climb.train[candidate])
    noise = climb.within * sum(float((1 / entry.attempts).mean()) for entry in sides)
    return max(on_train.variance - noise, 0)
