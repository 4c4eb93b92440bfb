"""Carries out the product's own steps in a simulated world."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from benchmarks.search.world import BASELINE, World
from evalclimb.climb.board import Board, Boards, Counts
from evalclimb.climb.compare import CLOSE_CALL_FACTOR
from evalclimb.climb.gate import assess, baseline_trials
from evalclimb.climb.plan import workload
from evalclimb.climb.record import Round
from evalclimb.climb.sealed import Sealed, sealed_result
from evalclimb.climb.search import decide, is_stalled, limit_reached, play_round
from evalclimb.climb.state import Climb, Contender, Propose
from evalclimb.spec.climb import ClimbSpec

REPEATS = 3
# Fifteen rounds of four use the world's sixty drafts.
TO_THE_END = ClimbSpec(max_rounds=15, stall_rounds=99)
DEFAULT_STALL = ClimbSpec(max_rounds=15)
PLAIN = ClimbSpec(drafts=1, max_rounds=60, stall_rounds=99)


class Outcome(NamedTuple):
    true_gain: float
    reported_gain: float
    calls: int
    covered: bool | None = None
    recommended: bool | None = None


class Simulation:
    def __init__(self, world: World, sizes: Sequence[int], repeats: int = REPEATS) -> None:
        self.world, self.repeats = world, repeats
        parts = np.split(np.arange(world.cases), np.cumsum(sizes)[:2])
        self.boards = Boards(*(Board([str(index) for index in part]) for part in parts))
        self._cases = dict(zip(self.boards, parts, strict=True))
        self._passes: dict[str, Counts] = {}

    def passes(self, variant: str) -> Counts:
        """Row r holds each case's passes in its first r trials."""
        if variant not in self._passes:
            outcomes = self.world.outcomes(variant, CLOSE_CALL_FACTOR * self.repeats)
            self._passes[variant] = np.zeros((len(outcomes) + 1, self.world.cases), np.int64)
            outcomes.cumsum(0, out=self._passes[variant][1:])
        return self._passes[variant]

    def search(self, spec: ClimbSpec, budget: float, seed: int) -> Climb:
        """The gate is forced."""
        boards = self.boards
        for board, counts in baseline_trials(boards, self.repeats, seed):
            self._run(board, {BASELINE: counts})
        climb = Climb(
            spec,
            BASELINE,
            boards.train,
            boards.heldout,
            self.repeats,
            within=assess(boards, BASELINE, spec, self.repeats).within,
            seed=seed,
            allowance=workload(boards, spec, self.repeats).allowance(budget),
        )
        while not (is_stalled(climb) or limit_reached(climb)) and (played := self._play(climb)):
            climb.rounds.append(played)
        return climb

    def open_sealed(self, climb: Climb) -> Sealed:
        if climb.incumbent == BASELINE:
            return Sealed()
        every = np.full(len(self.boards.sealed), self.repeats)
        self._run(self.boards.sealed, {BASELINE: every, climb.incumbent: every})
        return sealed_result(self.boards.sealed, BASELINE, climb.incumbent, climb.spec)

    @property
    def calls(self) -> int:
        return sum(board.attempted for board in self.boards)

    def _play(self, climb: Climb) -> Round | None:
        steps = play_round(climb)
        try:
            step = next(steps)
            while True:
                drafts = []
                if isinstance(step, Propose):
                    count = min(climb.spec.drafts, self.world.drafts_left)
                    drafts = [Contender(self.world.patch(step.parent)) for _ in range(count)]
                else:
                    self._run(step.board, step.wanted)
                step = steps.send(drafts)
        except StopIteration as end:
            return decide(climb, end.value) if end.value else None

    def _run(self, board: Board, wanted: dict[str, Counts]) -> None:
        for variant, more in wanted.items():
            entry = board[variant]
            entry.attempts += more
            board.attempted += int(more.sum())
            passes, scored = entry.measured()
            passes[:] = self.passes(variant)[entry.attempts, self._cases[board]]
            scored[:] = entry.attempts


def evalclimb(world: World, budget: int, seed: int, spec: ClimbSpec = TO_THE_END) -> Outcome:
    quarter = world.cases // 4
    simulation = Simulation(world, [world.cases - 2 * quarter, quarter, quarter])
    climb = simulation.search(spec, budget, seed)
    sealed, truth = simulation.open_sealed(climb), world.true_gain(climb.incumbent)
    assert sealed.gain is not None and sealed.interval and simulation.calls <= budget
    covered = sealed.interval[0] <= truth <= sealed.interval[1]
    return Outcome(truth, sealed.gain, simulation.calls, covered, sealed.recommend)


def default_stall(world: World, budget: int, seed: int) -> Outcome:
    return evalclimb(world, budget, seed, DEFAULT_STALL)


def plain_loop(world: World, budget: int, seed: int) -> Outcome:
    """One draft a round on a 30:14 split. With no sealed cases, it reports its held-out gain."""
    heldout = round(world.cases * 14 / 44)
    simulation = Simulation(world, [world.cases - heldout, heldout, 0])
    climb = simulation.search(PLAIN, budget, seed)
    reported = (climb.heldout[climb.incumbent].means() - climb.heldout[BASELINE].means()).mean()
    return Outcome(world.true_gain(climb.incumbent), float(reported), simulation.calls)
