"""What a climb knows between rounds, and the two things that a round can ask for.

A round is a generator of steps. It does no input or output, and depends only on a `Climb`, so the
flows and the simulation carry out the same loop, and a resumed round asks for the same trials.
"""

import math
from collections.abc import Generator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from evalclimb.climb.board import Board, Counts
from evalclimb.climb.record import Round
from evalclimb.proposers.brief import Goal
from evalclimb.spec.climb import ClimbSpec


class Propose(NamedTuple):
    """Answered with a `Contender` for each draft."""

    parent: str
    goal: Goal


class Contender(NamedTuple):
    variant: str | None
    """None if the draft was refused."""
    fixes: tuple[str, ...] = ()


class Measure(NamedTuple):
    """Answered by adding the trials to the board."""

    stage: str
    board: Board
    wanted: dict[str, Counts]
    """By variant, how many more trials each case gets."""

    @property
    def trials(self) -> int:
        return sum(int(more.sum()) for more in self.wanted.values())


Outcome = TypeVar("Outcome")
Steps: TypeAlias = Generator[Propose | Measure, list[Contender], Outcome]


@dataclass
class Climb:
    spec: ClimbSpec
    baseline: str
    train: Board
    heldout: Board
    repeats: int
    within: float
    """The baseline's variance between repeats; 0 for a deterministic app."""
    seed: int = 0
    allowance: float = math.inf
    """The trials that the budget leaves for rounds."""
    draft_trials: float = 0
    """What one draft costs, in trials."""
    rungs: tuple[str, ...] = ()
    """The baseline on each rung of the ladder."""
    guardrails: tuple[str, ...] = ()
    max_unscored: float = 0.1
    rounds: list[Round] = field(default_factory=list)

    @property
    def incumbent(self) -> str:
        kept = (r.variant for r in reversed(self.rounds) if r.decision == "kept" and r.variant)
        return next(kept, self.baseline)

    @property
    def reference(self) -> str:
        """Quality may not drift down round by round, so a saving is held to the starting one."""
        return self.incumbent if self.spec.objective == "quality" else self.baseline

    @property
    def is_plain(self) -> bool:
        return self.spec.drafts == 1

    @property
    def first_repeats(self) -> int:
        """The trials that every case gets in a comparison, before any go where they help."""
        return self.repeats if self.is_plain else 1

    def pace(self, spare: float) -> float:
        """The spare trials for each round that is left."""
        return spare / (self.spec.max_rounds - len(self.rounds))

    def shuffled(self, count: int) -> Counts:
        """A random order that is the same whenever this round is played."""
        return np.random.default_rng([self.seed, len(self.rounds)]).permutation(count)
