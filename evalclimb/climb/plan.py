"""How many trials a climb takes, and how many a budget leaves for its rounds."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from evalclimb.cases.case import Case
from evalclimb.climb.board import Boards
from evalclimb.climb.gate import extra_trials
from evalclimb.climb.ladder import PROBE_CASES
from evalclimb.project import Project
from evalclimb.spec.climb import ClimbSpec

RETRY_SLACK = 1.1  # failed attempts count against a budget
FEWEST_ROUNDS = 2


class Workload(NamedTuple):
    """Trials, by the part of the climb that runs them."""

    baseline: int
    round: int
    """To take one candidate through the keep rule, without screening or further repeats."""
    sealed: int

    @property
    def reserved(self) -> int:
        return math.ceil(self.sealed * RETRY_SLACK)

    def least(self, max_rounds: int) -> int:
        """The smallest budget worth starting with."""
        return self.baseline + min(FEWEST_ROUNDS, max_rounds) * self.round + self.reserved

    def allowance(self, budget: float) -> float:
        return budget - self.baseline - self.reserved


def workload(boards: Boards, spec: ClimbSpec, repeats: int) -> Workload:
    cases = len(boards.train) + len(boards.heldout)
    return Workload(
        baseline=cases + extra_trials(cases, repeats),
        round=cases * (repeats if spec.drafts == 1 else 1),
        sealed=2 * len(boards.sealed) * repeats,
    )


def planned_trials(project: Project, cases: Iterable[Case]) -> tuple[int, int]:
    """For a climb that keeps one patch and then stalls on train, and for a long one.

    In that, every round screens each draft on all of train and then spends every repeat.
    """
    spec, repeats, boards = project.spec.climb, project.spec.repeats, Boards.of(list(cases))
    work = workload(boards, spec, repeats)
    train, full = len(boards.train), (len(boards.train) + len(boards.heldout)) * repeats
    stalled = min(spec.stall_rounds, spec.max_rounds - 1) * train
    screening = (spec.drafts - 1) * train
    probes = len(spec.ladder) * PROBE_CASES if spec.objective != "quality" else 0
    fewest = work.baseline + work.round + stalled + work.sealed
    most = max(work.baseline, full) + probes + spec.max_rounds * (full + screening) + work.sealed
    return fewest, most
