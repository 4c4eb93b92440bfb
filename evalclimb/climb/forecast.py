"""What the trials of all variants together say about each case under one of them."""

from typing import NamedTuple

import numpy as np

from evalclimb.climb.board import Board
from evalclimb.stats.interval import Floats

# Weak priors, as variances in logits.
_CASE_PRIOR = 4.0
_VARIANT_PRIOR = 1.0
# How far a case's pass rate under one variant strays from the pooled fit, as a variance.
_STRAY = 0.02
_ITERATIONS = 4


class Forecast(NamedTuple):
    expected: Floats
    """Each case's pass rate."""
    spread: Floats
    """p(1 - p) under the pooled fit: how readily a small change flips the case."""
    noise: Floats
    """The variance of one trial."""


def forecast(board: Board, variant: str, within: float) -> Forecast:
    """Fits logit(p) = the variant's skill + the case's ease, then adds the variant's own trials.

    Those count for more the steadier the app is: a deterministic one simply repeats them.
    """
    names = sorted(name for name, entry in board.entries.items() if entry.attempts.any())
    passes, scored = map(np.array, zip(*(board[name].measured() for name in names), strict=True))
    own = names.index(variant)
    pooled = _fit(passes, scored)[own]
    spread = pooled * (1 - pooled)
    prior_trials = max(within / _STRAY, 1e-9)
    expected = (passes[own] + prior_trials * pooled) / (scored[own] + prior_trials)
    return Forecast(expected, spread, spread * min(1.0, within / spread.mean()))


def _fit(passes: Floats, scored: Floats) -> Floats:
    """Pass rates by variant and case, by Newton steps on skills and eases in turn."""
    wins, trials = passes.sum(0), scored.sum(0)
    ease = np.log((wins + 0.5) / (trials - wins + 0.5))
    skill = np.zeros(len(passes))
    for _ in range(_ITERATIONS):
        rate = _rates(skill, ease)
        skill += _step(passes, scored, rate, skill, _VARIANT_PRIOR, axis=1)
        rate = _rates(skill, ease)
        ease += _step(passes, scored, rate, ease - ease.mean(), _CASE_PRIOR, axis=0)
    return _rates(skill, ease)


def _rates(skill: Floats, ease: Floats) -> Floats:
    odds: Floats = np.exp(skill)[:, None] * np.exp(ease)
    return odds / (1 + odds)


def _step(
    passes: Floats, scored: Floats, rate: Floats, offset: Floats, prior: float, axis: int
) -> Floats:
    predicted = scored * rate
    slope = (passes - predicted).sum(axis) - offset / prior
    curvature = (predicted * (1 - rate)).sum(axis) + 1 / prior
    step: Floats = slope / curvature
    return step.clip(-1.5, 1.5)  # a full step overshoots where a rate is near 0 or 1
