"""Baseline against winner on cases that decided nothing: the gain that a climb reports."""

from collections.abc import Sequence
from typing import Literal

from evalclimb.climb.board import Board
from evalclimb.climb.compare import change, saving
from evalclimb.frozen import Frozen
from evalclimb.spec.climb import ClimbSpec
from evalclimb.stats import floor
from evalclimb.stats.interval import Estimate, paired

Finding = Literal[
    "unchanged", "gain", "unproven", "worse", "held", "loss_not_ruled_out", "too_many_unscored"
]


class Earlier(Frozen):
    """An earlier opening of the same sealed cases."""

    run: str
    gain: float | None
    interval: tuple[float, float] | None


class Sealed(Frozen):
    """Baseline against winner. If no patch was kept, the gain is 0 and nothing is run."""

    baseline: float | None = None
    best: float | None = None
    gain: float | None = 0
    interval: tuple[float, float] | None = (0, 0)
    finding: Finding = "unchanged"
    level: float = 0.95
    cases: int = 0
    repeats: int = 0
    scored: int = 0
    attempted: int = 0
    worst_low: float | None = None
    """The lower bound with the winner's unscored trials failed and the baseline's passed."""
    saving: Estimate | None = None
    """For cost and latency: the share saved."""
    cases_needed: int | None = None
    """About how many sealed cases would settle an open question."""
    opening: int = 0
    """How often these sealed cases have now been used."""
    earlier: list[Earlier] = []

    @property
    def is_settled(self) -> bool:
        """If not, the climb stays open, and a resume fills the gaps."""
        return self.finding != "too_many_unscored"

    @property
    def recommend(self) -> bool:
        return self.finding in ("gain", "held")


def level_after(openings: int) -> float:
    """The k-th opening of a sealed set uses a 1 - 0.05 / k interval."""
    return 1 - 0.05 / (openings + 1)


def sealed_result(
    board: Board,
    baseline: str,
    winner: str,
    spec: ClimbSpec,
    earlier: Sequence[Earlier] = (),
    max_unscored: float = 0.1,
) -> Sealed:
    level = level_after(len(earlier))
    old, new = board[baseline], board[winner]
    gain = change(board, baseline, winner, level)
    best_case, worst_case = board.pair(old.means_if_unscored(1), new.means_if_unscored(0))
    worst_low = min(paired(worst_case - best_case, level).low, gain.low)
    quality = spec.objective == "quality"
    saved = None if quality else saving(board, baseline, winner, spec.objective, level)
    finding = _gained(gain, worst_low) if quality else _held(gain, worst_low, saved, spec.margin)
    scored, attempted = old.scored + new.scored, old.attempted + new.attempted
    if finding not in ("gain", "held") and attempted - scored > max_unscored * attempted:
        finding = "too_many_unscored"
    needed = None
    if finding == "loss_not_ruled_out":
        needed = floor.cases_for_margin(spec.margin, gain.variance, level)
    elif finding == "unproven" and quality and gain.mean > 0:
        needed = floor.cases_needed(gain.mean, gain.variance, level)
    return Sealed(
        baseline=gain.before if gain.n else None,
        best=gain.after if gain.n else None,
        gain=gain.mean if gain.n else None,
        interval=gain.interval if gain.n else None,
        finding=finding,
        level=level,
        cases=gain.n,
        repeats=int(new.attempts.max(initial=0)),
        scored=scored,
        attempted=attempted,
        worst_low=worst_low,
        saving=saved,
        # If the present number should have done, the observed loss is what stands in the way.
        cases_needed=needed and (needed if needed > gain.n else 2 * gain.n),
        opening=len(earlier) + 1,
        earlier=list(earlier),
    )


def _gained(gain: Estimate, worst_low: float) -> Finding:
    if worst_low > 0:
        return "gain"
    return "worse" if gain.high < 0 else "unproven"


def _held(gain: Estimate, worst_low: float, saved: Estimate | None, margin: float) -> Finding:
    if worst_low >= -margin:
        return "held" if saved and saved.low > 0 else "unproven"
    return "worse" if gain.mean < -margin and gain.high < 0 else "loss_not_ruled_out"
