"""What a climb returns."""

from evalclimb.climb.gate import NoiseResult
from evalclimb.climb.record import Round, Stop
from evalclimb.climb.sealed import Sealed
from evalclimb.errors import InconclusiveError
from evalclimb.frozen import Result
from evalclimb.proposers.stall import StallAnalysis
from evalclimb.spec.climb import Objective


class ClimbResult(Result):
    run: str
    objective: Objective
    rounds: list[Round]
    stop: Stop
    sealed: Sealed
    recommend: bool
    recommendation: str
    """The sealed result and what to do about it, in words."""
    baseline: str
    winner: str
    """Variant ids. They are equal if nothing was kept."""
    earned_by: list[int]
    """The numbers of the rounds whose changes are in the winner."""
    model: str | None = None
    effort: str | None = None
    diff: str
    noise: NoiseResult
    stall: StallAnalysis | None = None
    forced: list[str] = []
    """The gates that `--force` passed."""
    answers_in_reach: bool = False
    unreviewed: int = 0
    warnings: list[str] = []
    calls: int = 0
    cost_usd: float | None = None
    report: str | None = None

    @property
    def exit_code(self) -> int:
        return 0 if self.sealed.is_settled else InconclusiveError.exit_code
