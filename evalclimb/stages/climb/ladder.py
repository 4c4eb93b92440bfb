"""The order of a cost or latency climb: switch, repair, then shorten.

The cheapest rung goes first, because once one is kept every dearer one cannot win and is pruned.
Repairs wait until then, so that a short climb still ends with a saving.
"""

import numpy as np

from evalclimb.stages.climb.rounds import Change, Move
from evalclimb.stages.climb.state import Climb, RunTrials

PROBE_CASES = 8


def probe(climb: Climb) -> RunTrials:
    """A few train cases on each rung, to learn what it costs."""
    sample = np.zeros(len(climb.train), np.int64)
    sample[climb.shuffled(len(sample))[:PROBE_CASES]] = 1
    return RunTrials("probe the ladder", climb.train, dict.fromkeys(climb.rungs, sample))


def first_move(climb: Climb) -> Move:
    return "improve" if climb.spec.objective == "quality" else "switch"


def pruned(climb: Climb) -> tuple[str, ...]:
    """The untried rungs that have newly lost their chance."""
    done = {name for played in climb.rounds for name in played.variants}
    return tuple(rung for rung in climb.rungs if rung not in done and not _may_win(climb, rung))


def next_move(climb: Climb) -> tuple[Move, str]:
    """What to do, and to which variant."""
    if climb.spec.objective == "quality":
        return "improve", climb.incumbent
    tried = {r.variant for r in climb.rounds}
    untried = [rung for rung in climb.rungs if rung not in tried and _may_win(climb, rung)]
    if untried:
        return "switch", max(untried, key=lambda rung: _saving(climb, rung)[0])
    repairable = [
        best
        for rung in climb.rungs
        if (best := _best_repair(climb, rung)) and _saving(climb, best)[0] > 0
    ]
    if repairable:
        return "repair", max(repairable, key=lambda variant: _quality(climb, variant))
    return "shorten", climb.incumbent


def _may_win(climb: Climb, variant: str) -> bool:
    return _saving(climb, variant)[1] > 0


def _saving(climb: Climb, variant: str) -> tuple[float, float]:
    """The estimate and its upper bound. An unknown one is tried last, and not pruned."""
    found = climb.saving(variant)
    return (found.mean, found.high) if found else (0, 1)


def _quality(climb: Climb, variant: str) -> float:
    return Change.of(climb.compare(climb.train, climb.baseline, variant)).counted


def _best_repair(climb: Climb, rung: str) -> str | None:
    """The rung with its most helpful patches so far; None once it is kept or given up."""
    line, repairs = [rung], 0
    for played in climb.rounds:
        if played.parent not in line:
            continue
        if played.decision == "kept":
            return None
        if played.move == "repair":
            repairs += 1
            line += [played.variant] if played.variant and played.train else []
    if repairs >= climb.spec.repair_rounds:
        return None
    return max(line, key=lambda variant: _quality(climb, variant))
