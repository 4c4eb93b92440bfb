"""The order of a cost or latency climb: switch, repair, then shorten.

The cheapest model option goes first: once one is kept, the more expensive ones are pruned.
Repairs wait until then, so that a short climb still ends with a saving.
"""

import numpy as np

from evalclimb.stages.climb.keep import on_split
from evalclimb.stages.climb.rounds import Move
from evalclimb.stages.climb.state import Climb, Wanted

PROBE_CASES = 8


def probe(climb: Climb) -> Wanted:
    """Returns a few train cases for each model option, which show what it costs."""
    sample = np.zeros(len(climb.train), np.int64)
    sample[climb.shuffled(len(sample))[:PROBE_CASES]] = 1
    return dict.fromkeys(climb.model_options, sample)


def first_move(climb: Climb) -> Move:
    return "improve" if climb.spec.objective == "quality" else "switch"


def pruned(climb: Climb) -> tuple[str, ...]:
    """Returns the untried model options that can no longer win, and were not yet pruned."""
    done = {name for played in climb.rounds for name in played.variants}
    return tuple(
        option
        for option in climb.model_options
        if option not in done and not _may_win(climb, option)
    )


def next_move(climb: Climb) -> tuple[Move, str]:
    """Returns what the next round does, and to which variant."""
    if climb.spec.objective == "quality":
        return "improve", climb.incumbent
    tried = {r.variant for r in climb.rounds}
    untried = [
        option for option in climb.model_options if option not in tried and _may_win(climb, option)
    ]
    if untried:
        return "switch", max(untried, key=lambda option: _saving(climb, option)[0])
    repairable = [
        best
        for option in climb.model_options
        if (best := _best_repair(climb, option)) and _saving(climb, best)[0] > 0
    ]
    if repairable:
        return "repair", max(repairable, key=lambda variant: _quality(climb, variant))
    return "shorten", climb.incumbent


def _may_win(climb: Climb, variant: str) -> bool:
    return _saving(climb, variant)[1] > 0


def _saving(climb: Climb, variant: str) -> tuple[float, float]:
    """Returns the estimate and its upper bound. An unknown saving is tried last, not pruned."""
    found = climb.saving(variant)
    return (found.mean, found.high) if found else (0, 1)


def _quality(climb: Climb, variant: str) -> float:
    return on_split(climb, climb.train, variant)[1].counted


def _best_repair(climb: Climb, option: str) -> str | None:
    """Returns the option with its best patches so far, or None once it is kept or given up."""
    line, repairs = [option], 0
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
