"""The noise gate: can these cases show the gain that the climb is after?"""

import math
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from evalclimb.climb.board import Board, Boards, Counts
from evalclimb.climb.record import Round
from evalclimb.errors import InconclusiveError
from evalclimb.frozen import Result
from evalclimb.spec.climb import ClimbSpec, Objective
from evalclimb.stats import floor

UNLIKE_SHIFT = 0.2
# Trials beyond one for each case, which measure the variance between repeats.
_FEWEST_EXTRA, _MOST_EXTRA = 30, 120


class NoiseResult(Result):
    run: str = ""
    objective: Objective
    floor: float
    """The expected half-width of the sealed interval."""
    min_gain: float
    margin: float
    ready: bool
    advice: list[str] = []
    """The verdict in words, then what would lower the floor."""
    score: float
    """The baseline's, on train and held-out."""
    scored: int
    attempted: int
    headroom: float
    cases: int
    """Independent cases in the smaller of held-out and sealed."""
    repeats: int
    level: float
    within: float
    shift: float
    shift_is_measured: bool
    """Earlier rounds show how much patches break; else they are assumed to break nothing."""
    floor_if_unlike: float
    """The floor at a shift of 0.2, as between unlike prompts."""
    smallest_gain: float | None
    """The smallest `min_gain` that today's cases can show."""
    cases_needed: int | None
    """In each of held-out and sealed; for cost and latency, in sealed."""
    repeats_needed: int | None
    """Null if repeats alone cannot get there."""

    @property
    def exit_code(self) -> int:
        return 0 if self.ready else InconclusiveError.exit_code


def extra_trials(cases: int, repeats: int) -> int:
    return max(min(cases * (repeats - 1), _MOST_EXTRA), min(cases, _FEWEST_EXTRA))


def baseline_trials(boards: Boards, repeats: int, seed: int) -> list[tuple[Board, Counts]]:
    """Every train and held-out case once, and a seeded sample of them again."""
    cases = len(boards.train) + len(boards.heldout)
    order = np.random.default_rng(seed).permutation(cases)
    counts = 1 + np.bincount(np.resize(order, extra_trials(cases, repeats)), minlength=cases)
    return list(zip(boards[:2], np.split(counts, [len(boards.train)]), strict=True))


def assess(
    boards: Boards,
    baseline: str,
    spec: ClimbSpec,
    repeats: int,
    earlier: Sequence[Round] = (),
    level: float = 0.95,
) -> NoiseResult:
    """The verdict in figures. `earlier` holds the rounds of this eval's past climbs."""
    entries = [board[baseline] for board in boards[:2]]
    passes, scored = map(np.concatenate, zip(*(e.measured() for e in entries), strict=True))
    units = [board.pair(*[board[baseline].means()] * 2)[0] for board in boards[:2]]
    score = float(np.concatenate(units).mean())
    within = floor.within_variance(passes, scored)
    within = score * (1 - score) if within is None else within  # the most that it can be
    quality = spec.objective == "quality"
    n = min(boards.heldout.units, boards.sealed.units) if quality else boards.sealed.units
    churn = _churn(earlier)
    shift = floor.assumed_shift(spec.min_gain) + (churn or 0) if quality else 0
    variance = floor.difference_variance(shift, within, repeats)
    found = floor.noise_floor(n, variance, level)
    target = min(spec.min_gain, 1 - score) if quality else spec.margin
    needed = floor.cases_needed if quality else floor.cases_for_margin
    unlike = floor.difference_variance(UNLIKE_SHIFT, within, repeats)
    return NoiseResult(
        objective=spec.objective,
        floor=found,
        min_gain=spec.min_gain,
        margin=spec.margin,
        ready=found < target or not quality,
        score=score,
        scored=sum(entry.scored for entry in entries),
        attempted=sum(entry.attempted for entry in entries),
        headroom=1 - score,
        cases=n,
        repeats=repeats,
        level=level,
        within=within,
        shift=shift,
        shift_is_measured=quality and churn is not None,
        floor_if_unlike=floor.noise_floor(n, unlike, level),
        smallest_gain=floor.smallest_gain(n, churn or 0, within, repeats, level),
        cases_needed=needed(target, variance, level),
        repeats_needed=floor.repeats_needed(target, n, shift, within, level),
    )


def _churn(earlier: Sequence[Round]) -> float | None:
    """How much more than their gains alone explain, kept patches changed which cases pass."""
    excess = [
        played.shift - floor.assumed_shift(math.fabs(played.train.mean))
        for played in earlier
        if played.move == "improve" and played.shift is not None and played.train
    ]
    return max(fmean(excess), 0) if excess else None
