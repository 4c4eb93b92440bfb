"""Races a round's drafts on the train cases that tell most. Screening only ever discards.

Every draft gets a small batch; after that only the leader runs. A draft is measured by its lead:
its passes, less those forecast for its parent on the same cases. Sequential probability ratio
bounds on that lead end the race. The finalist's trials count again in its train score, so the
race costs only what the losers ran.
"""

import math
from typing import NamedTuple

import numpy as np

from evalclimb.climb.board import Board, Counts
from evalclimb.climb.compare import saving
from evalclimb.climb.forecast import forecast
from evalclimb.climb.state import Climb, Contender, Measure, Steps

# Depth is the trials that a draft is worth: its share of the budget, if there is one.
_LEAST_DEPTH, _UNPACED_DEPTH = 40, 80
_FIRST_BATCH = 10
# The bounds, in standard deviations of a lead at that depth. `_DRIFT` is the lead to keep up.
_DRIFT, _BEHIND, _AHEAD = 0.3, 0.6, 1.7
_LONGEST = 3  # in depths
_REPEAT_WORTH = 0.5  # of the case's previous trial
# A prior for ranking, as a lead and its weight: an untried draft outranks one that did nothing.
_HOPE, _HOPE_WEIGHT = 0.5, 4


class Screened(NamedTuple):
    finalist: str | None
    waiting: tuple[str, ...] = ()
    discarded: tuple[str, ...] = ()


class _Standing(NamedTuple):
    lead: float
    noise: float
    """The lead's variance between repeats."""
    promise: float


def screen(climb: Climb, parent: str, field: dict[str, Contender], spare: float) -> Steps[Screened]:
    """`spare` is the most trials that it may take."""
    if climb.is_plain or not field:
        return Screened(next(iter(field), None))
    race = _Race(climb, parent, spare)
    racing = list(field)
    step = race.next_batch({name: field[name] for name in racing if not race.trials(name)})
    shortening = climb.spec.objective != "quality" and parent == climb.incumbent
    while racing and step.trials <= spare:
        if step.trials:
            yield step
        spare -= step.trials
        if shortening:
            racing = _by_saving(climb, race, racing)
            break
        racing = race.survivors(racing)
        if not racing or race.has_won(racing[0]):
            break
        step = race.next_batch({racing[0]: field[racing[0]]})
        if not step.trials:
            break
    waiting = tuple(name for name in racing[1:] if race.standing(name).lead > 0)
    discarded = tuple(name for name in field if name not in (*racing[:1], *waiting))
    return Screened(racing[0] if racing else None, waiting, discarded)


class _Race:
    def __init__(self, climb: Climb, parent: str, spare: float) -> None:
        self._train: Board = climb.train
        self._view = view = forecast(climb.train, parent, climb.within)
        self._repeats = climb.repeats if climb.within else 1
        paced = climb.pace(spare) / climb.spec.drafts if math.isfinite(spare) else _UNPACED_DEPTH
        self._depth = max(min(paced, len(climb.train) * self._repeats), _LEAST_DEPTH)
        self._unit = math.sqrt(self._depth * view.noise.mean())
        # Without noise, a case's history says little about which patch moves it: draw more widely.
        steadiness = 1 - view.noise.mean() / view.spread.mean()
        lots = (1 + climb.shuffled(len(climb.train))) / len(climb.train)
        self._worth = view.spread * lots ** (steadiness + 0.001)
        self._batches = 0

    def trials(self, variant: str) -> int:
        return self._train[variant].attempted

    def next_batch(self, drafts: dict[str, Contender]) -> Measure:
        self._batches += 1
        wanted = {name: self._best_cases(name, draft) for name, draft in drafts.items()}
        return Measure(f"train, screen {self._batches}", self._train, wanted)

    def standing(self, variant: str) -> _Standing:
        entry, view = self._train[variant], self._view
        passes, scored = entry.measured()
        lead = round(float(passes.sum() - scored @ view.expected), 6)
        promise = (lead + _HOPE) / (float(entry.attempts @ view.spread) + _HOPE_WEIGHT)
        return _Standing(lead, float(scored @ view.noise), promise)

    def survivors(self, racing: list[str]) -> list[str]:
        """The most promising first. One case either way never decides."""
        standings = {name: self.standing(name) for name in racing}
        left = [n for n in racing if self._surplus(standings[n]) >= -_BEHIND * self._unit - 1]
        return sorted(left, key=lambda name: -standings[name].promise)

    def has_won(self, leader: str) -> bool:
        ahead = self._surplus(self.standing(leader)) > _AHEAD * self._unit + 1
        return ahead or self.trials(leader) >= _LONGEST * self._depth

    def _surplus(self, standing: _Standing) -> float:
        return standing.lead - (_DRIFT * standing.noise / self._unit if self._unit else 0)

    def _best_cases(self, variant: str, draft: Contender) -> Counts:
        attempts = self._train[variant].attempts
        size = max(_FIRST_BATCH, int(self._depth / 4), self.trials(variant) // 2)
        worth = np.where(attempts < self._repeats, self._worth * _REPEAT_WORTH**attempts, 0)
        if draft.fixes:
            claimed = np.isin(self._train.ids, draft.fixes) & (attempts == 0)
            worth[claimed.nonzero()[0][: size // 2]] = 1
        chosen = np.zeros(len(worth), np.int64)
        chosen[np.argsort(-worth, kind="stable")[:size]] = 1
        return chosen * (worth > 0)


def _by_saving(climb: Climb, race: _Race, racing: list[str]) -> list[str]:
    """Drops the drafts that clearly lose quality, and puts the largest saving first."""

    def holds(name: str) -> bool:
        lead, noise, _ = race.standing(name)
        return lead >= -climb.spec.margin * race.trials(name) - 1.5 * math.sqrt(noise) - 1

    def saved(name: str) -> float:
        found = saving(climb.train, climb.incumbent, name, climb.spec.objective)
        return found.mean if found else 0

    return sorted(filter(holds, racing), key=saved, reverse=True)
