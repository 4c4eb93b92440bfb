"""Results that deserve a second look. They change no decision."""

import math

from evalclimb.climb.record import Change, Flag, Round

WARNINGS: dict[Flag, str] = {
    "widening_gap": "train keeps gaining more than held-out, so the patches may fit train alone",
    "implausible_jump": "one patch gained implausibly much; check that it does not game the grader",
}
_GAP = 0.05
_JUMP = 0.3


def flags(earlier: list[Round], train: Change, heldout: Change, kept: bool) -> tuple[Flag, ...]:
    found: list[Flag] = []
    steps = [
        (r.train, r.heldout) for r in earlier if r.decision == "kept" and r.train and r.heldout
    ]
    if kept and steps and train.mean > heldout.mean:
        gap = sum(on_train.mean - off.mean for on_train, off in [*steps, (train, heldout)])
        # A 95% interval is about four standard errors wide.
        error = math.hypot(train.high - train.low, heldout.high - heldout.low) / 4
        if gap > max(_GAP, error):
            found.append("widening_gap")
    if any(_jumped(change) for change in (train, heldout)):
        found.append("implausible_jump")
    return tuple(found)


def _jumped(change: Change) -> bool:
    """A large and certain gain, which either is huge or leaves almost no failure."""
    large = change.mean >= _JUMP and change.low > 0
    return large and (change.mean >= 0.5 or change.after >= 0.95)
