"""What a command, and each step of it, may spend. `models.ledger` enforces it."""

from dataclasses import dataclass, field

from evalclimb.ground.base.frozen import Frozen


class Amount(Frozen):
    """Some part of a budget."""

    usd: float = 0
    calls: int = 0


@dataclass(frozen=True)
class Budget:
    usd: float | None = None
    """The cap on all that the command spends, across its resumes. None means no cap."""
    calls: int | None = None
    runs: set[str] = field(default_factory=set)
    """The command's runs, such as a build and a climb, which share the caps.

    Every budget derived from this one has the same set, and a run joins it when it begins.
    """
    reserve: Amount = field(default_factory=Amount)
    """What a step must leave unspent, for the sealed result."""
    allowance: Amount | None = None
    """One worker's share of what is left, where several spend at once."""

    @property
    def is_capped(self) -> bool:
        return bool(self.usd or self.calls)
