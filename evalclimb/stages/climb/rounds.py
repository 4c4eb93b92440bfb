"""The decision record of a climb: one row for each round."""

import math
from typing import Literal, Self

from evalclimb.engine.verdicts.comparison import RESOURCES, Comparison
from evalclimb.engine.verdicts.decide import Policy, worst_case
from evalclimb.engine.verdicts.verdict import Verdict
from evalclimb.ground.base.frozen import Frozen
from evalclimb.ground.base.variant import Effort, Patch
from evalclimb.ground.stats.interval import Estimate
from evalclimb.ground.store.table import Table

Decision = Literal["kept", "reverted", "refused", "inconclusive"]
Move = Literal["improve", "switch", "repair", "shorten"]
Stop = Literal["stalled", "max_rounds", "budget", "nothing_to_try", "finished"]
Flag = Literal["widening_gap", "implausible_jump", "drafts_fail"]


class Change(Estimate):
    """The paired change in score on one split: `mean` is `after` less `before`."""

    before: float
    after: float
    variance: float
    """Of the per-case differences."""
    scored: int
    attempted: int
    """The candidate's trials."""
    app_failures: int = 0
    """Those in which the app crashed, was cut off or timed out. They count as failures."""
    inconclusive: bool = False
    """Too many trials are unscored to tell, whatever the sign."""
    strict: float | None = None
    """The change with the candidate's unscored trials as failures, if it left more of them."""
    fixed: tuple[str, ...] = ()
    broken: tuple[str, ...] = ()
    """Ids of the cases that mostly pass on one side only."""
    saving: Estimate | None = None
    """For cost and latency: the share saved on the incumbent."""

    @classmethod
    def of(cls, comparison: Comparison, policy: Policy) -> Self:
        old, new, objective = comparison.before, comparison.after, policy.objective
        (before, after), at_worst = comparison.means(), worst_case(comparison, policy)
        return cls(
            **dict(comparison.change),
            before=before or 0,
            after=after or 0,
            variance=comparison.variance,
            scored=new.scored,
            attempted=new.attempted,
            app_failures=int(new.app_failures.sum()),
            inconclusive=any(side.lacks_scores(policy.max_unscored) for side in (old, new)),
            strict=at_worst.mean if at_worst else None,
            fixed=comparison.fixed,
            broken=comparison.broken,
            saving=comparison.saving(objective) if objective in RESOURCES else None,
        )

    @property
    def counted(self) -> float:
        """The change that the keep rule goes by."""
        return self.mean if self.strict is None else min(self.mean, self.strict)


class Round(Frozen):
    run: str = ""
    number: int
    move: Move
    """`switch` tries a model option, and `repair` patches one that missed the margin."""
    incumbent: str
    """The id of the variant to beat."""
    parent: str
    """The variant that was changed. It differs from the incumbent on the ladder."""
    variant: str | None = None
    patch: Patch | None = None
    model: str | None = None
    effort: Effort | None = None
    decision: Decision
    decided_by: Verdict | None = None
    """Null if no candidate reached the keep rule."""
    reason: str = ""
    overfit: bool = False
    """Train went up and held-out did not."""
    declined: bool = False
    """The keep rule would have kept it, and a person said no."""
    flags: tuple[Flag, ...] = ()
    train: Change | None = None
    heldout: Change | None = None
    """Null if not run. For cost and latency, both are changes from the starting variant."""
    shift: float | None = None
    """For a kept patch: the variance of its true per-case change on train."""
    discarded: tuple[str, ...] = ()
    """Variants that screening ruled out."""
    waiting: tuple[str, ...] = ()
    """Runners-up, which get another chance unless the incumbent changes."""
    trials: int = 0
    cost_usd: float | None = None
    """App, judge and proposer together."""

    @property
    def was_cut_short(self) -> bool:
        """Whether the budget ran out before the candidate had been through train and held-out."""
        return self.decision == "inconclusive" and self.train is None

    @property
    def variants(self) -> list[str]:
        """Every variant that the round ran."""
        return [*filter(None, [self.variant]), *self.discarded, *self.waiting]


ROUNDS = Table("rounds", Round)


def lineage(rounds: list[Round], variant: str) -> list[Round]:
    """The rounds whose changes are in a variant, in order."""
    line = []
    for played in reversed(rounds):
        if played.variant == variant:
            line.append(played)
            variant = played.parent
    return line[::-1]


_GAP = 0.05
_JUMP = 0.3


def flags(earlier: list[Round], train: Change, heldout: Change, kept: bool) -> tuple[Flag, ...]:
    """Returns what deserves a second look in a round. It changes no decision."""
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
