"""Metrics that a kept change must not worsen."""

import math

import numpy as np

from evalclimb.climb.board import grader_measure
from evalclimb.climb.state import Climb
from evalclimb.figures import points
from evalclimb.stats.interval import ROUNDING, Floats, t_quantile

RESOURCES = ("cost", "latency")


def regression(climb: Climb, candidate: str) -> str | None:
    """The first guardrail that the candidate breaks, on train and held-out together."""
    limits = climb.spec.guardrails
    for name, limit in limits.items():
        before, after = _pooled(
            climb, climb.baseline, candidate, name if name in RESOURCES else grader_measure(name)
        )
        if name in RESOURCES:
            if after.sum() > (1 + limit) * before.sum() + ROUNDING:
                return f"{name} is more than {limit:.0%} above the start"
        elif len(before) and (moved := (after - before).mean()) < -limit - ROUNDING:
            return f"{name} is {points(moved)} points from the start"
    for name in climb.guardrails:
        # Against the start as well, so that losses too small to see cannot add up.
        for reference in () if name in limits else (climb.incumbent, climb.baseline):
            before, after = _pooled(climb, reference, candidate, grader_measure(name))
            if _fell(after - before):
                return f"{name} moved {points((after - before).mean())} points"
    return _broken_must_pass(climb, candidate)


def _pooled(climb: Climb, reference: str, candidate: str, measure: str) -> tuple[Floats, Floats]:
    pairs = [
        board.pair(board[reference].means(measure), board[candidate].means(measure))
        for board in (climb.train, climb.heldout)
    ]
    before, after = map(np.concatenate, zip(*pairs, strict=True))
    return before, after


def _fell(differences: Floats) -> bool:
    """A one-sided 90% t test: a plain sign would veto half of all harmless patches."""
    n = len(differences)
    error = t_quantile(0.9, n - 1) * differences.std(ddof=1) / math.sqrt(n) if n > 1 else 0
    return n > 0 and bool(differences.mean() + error < -ROUNDING)


def _broken_must_pass(climb: Climb, candidate: str) -> str | None:
    for board in (climb.train, climb.heldout):
        if board.must_pass:
            broken = (board[climb.incumbent].means() == 1) & (board[candidate].means() < 1)
            for case_id in board.named(broken):
                if case_id in board.must_pass:
                    return f"the must_pass case {case_id} now fails"
    return None
