"""What is left of a climb's allowance during a round."""

from evalclimb.climb.state import Climb


class Purse:
    """Counts trials asked for, not calls made, so that retries and resumes change no decision."""

    def __init__(self, climb: Climb) -> None:
        self._climb = climb
        self._at_start = self._attempted()
        drafted = 1 + sum(played.move != "switch" for played in climb.rounds)
        spent = sum(played.trials for played in climb.rounds)
        self._left = climb.allowance - spent - drafted * climb.spec.drafts * climb.draft_trials

    def used(self) -> int:
        return self._attempted() - self._at_start

    def spare(self, candidate: str | None = None) -> float:
        """What remains after a candidate, and what it is compared with, have had every case."""
        climb, owed = self._climb, 0
        for board in (climb.train, climb.heldout):
            for name in (climb.reference, candidate):
                had = board[name].attempts.clip(0, climb.first_repeats).sum() if name else 0
                owed += climb.first_repeats * len(board) - int(had)
        return self._left - self.used() - owed

    def _attempted(self) -> int:
        return self._climb.train.attempted + self._climb.heldout.attempted
