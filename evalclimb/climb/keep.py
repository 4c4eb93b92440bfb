"""The keep rule. It selects a winner and proves nothing; the sealed result does that."""

from typing import NamedTuple

from evalclimb.climb.record import Change, Decision
from evalclimb.figures import points
from evalclimb.spec.climb import ClimbSpec
from evalclimb.stats.interval import ROUNDING


class Ruling(NamedTuple):
    decision: Decision
    reason: str
    overfit: bool = False


def shortfall(change: Change, spec: ClimbSpec) -> str | None:
    """Why a split's change does not count as up, or None if it does."""
    counting = "" if change.strict is None else " with its unscored trials as failures"
    moved = f"{points(change.counted)} points{counting}"
    if change.n == 0:
        return "has no scored pair of trials"
    if spec.objective == "quality":
        return None if change.counted > 0 else f"did not improve ({moved})"
    if change.counted < -spec.margin - ROUNDING:
        return f"missed the margin ({moved})"
    if change.saving is None:
        return f"has no known {spec.objective}"
    return None if change.saving.mean > 0 else f"did not lower {spec.objective}"


def keep_rule(
    train: Change,
    heldout: Change | None,
    regression: str | None,
    spec: ClimbSpec,
    max_unscored: float,
) -> Ruling:
    """Keeps a change that is up on both splits and breaks no guardrail."""
    for name, change in (("Train", train), ("Held-out", heldout)):
        if change is None:
            return Ruling("inconclusive", f"{name} was not run.")
        if (problem := shortfall(change, spec)) is None:
            continue
        unscored = change.attempted - change.scored
        if unscored > max_unscored * change.attempted:
            return Ruling("inconclusive", f"{name} {problem}; {unscored} trials are unscored.")
        if change is train:
            return Ruling("reverted", f"Train {problem}.")
        return Ruling("reverted", f"Train was up, but held-out {problem}.", overfit=True)
    if regression:
        return Ruling("reverted", f"A guardrail regressed: {regression}.")
    if spec.objective == "quality":
        return Ruling("kept", "Train and held-out both improved.")
    return Ruling("kept", f"Lower {spec.objective} within the margin, on train and held-out.")
