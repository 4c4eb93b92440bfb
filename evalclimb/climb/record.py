"""The decision record: one row for each round."""

from typing import Literal

from evalclimb.frozen import Frozen
from evalclimb.stats.interval import Estimate
from evalclimb.store.table import Table
from evalclimb.variant import Effort, Patch

Decision = Literal["kept", "reverted", "refused", "inconclusive"]
Move = Literal["improve", "switch", "repair", "shorten"]
Stop = Literal["stalled", "max_rounds", "budget", "nothing_to_try"]
Flag = Literal["widening_gap", "implausible_jump"]


class Change(Estimate):
    """The paired change in score on one split: `mean` is `after` less `before`."""

    before: float
    after: float
    variance: float
    """Of the per-case differences."""
    scored: int
    attempted: int
    """The candidate's trials."""
    strict: float | None = None
    """The change with the candidate's unscored trials as failures, if it left more of them."""
    fixed: tuple[str, ...] = ()
    broken: tuple[str, ...] = ()
    """Ids of the cases that mostly pass on one side only."""
    saving: Estimate | None = None
    """For cost and latency: the share saved on the incumbent."""

    @property
    def counted(self) -> float:
        """The change that the keep rule goes by."""
        return self.mean if self.strict is None else min(self.mean, self.strict)


class Round(Frozen):
    run: str = ""
    number: int
    move: Move
    """`switch` tries a rung of the ladder, and `repair` patches one that missed the margin."""
    incumbent: str
    """The id of the variant to beat."""
    parent: str
    """The variant that was changed. It differs from the incumbent on the ladder."""
    variant: str | None = None
    patch: Patch | None = None
    model: str | None = None
    effort: Effort | None = None
    decision: Decision
    reason: str
    overfit: bool = False
    """Train went up and held-out did not."""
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
    def variants(self) -> list[str]:
        """Every variant that the round ran."""
        return [*filter(None, [self.variant]), *self.discarded, *self.waiting]


ROUNDS = Table("rounds", Round)
