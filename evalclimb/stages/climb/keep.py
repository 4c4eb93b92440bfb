"""The keep rule. It selects a winner and proves nothing; the sealed result does that."""

from collections.abc import Sequence
from typing import NamedTuple

from evalclimb.engine.verdicts.comparison import Objection
from evalclimb.ground.base.figures import points
from evalclimb.ground.spec.climb import ClimbSpec
from evalclimb.ground.stats.interval import ROUNDING
from evalclimb.stages.climb.rounds import Change, Decision


class Ruling(NamedTuple):
    decision: Decision
    reason: str
    overfit: bool = False


def shortfall(change: Change, spec: ClimbSpec) -> str | None:
    """Returns why a split's change does not count as up, or None if it does."""
    counting = "" if change.strict is None else " with its unscored trials as failures"
    moved = f"{points(change.counted)} points{counting}"
    if change.inconclusive:
        return "has too many unscored trials"
    if spec.objective == "quality":
        return None if change.counted > 0 else f"did not improve ({moved})"
    if change.counted < -spec.margin - ROUNDING:
        return f"missed the margin ({moved})"
    if change.saving is None:
        return f"has no known {spec.objective}"
    return None if change.saving.mean > 0 else f"did not lower {spec.objective}"


def keep_rule(
    train: Change, heldout: Change | None, objections: Sequence[Objection], spec: ClimbSpec
) -> Ruling:
    """Keeps a change that is up on both splits, and to which nothing objects."""
    for name, change in (("Train", train), ("Held-out", heldout)):
        if change is None:
            return Ruling("inconclusive", f"{name} was not run.")
        if (problem := shortfall(change, spec)) is None:
            continue
        if change.inconclusive:
            return Ruling("inconclusive", f"{name} {problem}.")
        if change is train:
            return Ruling("reverted", f"Train {problem}.")
        return Ruling("reverted", f"Train was up, but held-out {problem}.", overfit=True)
    if objections:
        decision: Decision = "inconclusive" if objections[0].is_unknown else "reverted"
        return Ruling(decision, f"Train and held-out were up, but {objections[0]}.")
    if spec.objective == "quality":
        return Ruling("kept", "Train and held-out both improved.")
    return Ruling("kept", f"Lower {spec.objective} within the margin, on train and held-out.")
