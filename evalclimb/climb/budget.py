"""Turns a budget in dollars or calls into trials, and sets the sealed result's share aside."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from evalclimb.climb.board import Board
from evalclimb.climb.plan import FEWEST_ROUNDS, Workload
from evalclimb.errors import InputError
from evalclimb.figures import dollars
from evalclimb.frozen import Frozen
from evalclimb.project import Amount, Project

# Sealed cases may be longer than those measured.
_COST_SLACK = 1.15


class Rates(NamedTuple):
    """What one trial takes, its judges included."""

    calls: float
    usd: float | None


class Budget(Frozen):
    allowance: float | None
    """Trials for the rounds; null if nothing limits them. The caps themselves hold regardless."""
    draft_trials: float
    reserved_trials: int
    calls_per_trial: float
    usd_per_trial: float | None
    judge_usd_per_trial: float
    spent_usd: float | None
    """Before the first round."""

    def reserve(self, train: Board, rivals: Iterable[str], attempts_per_trial: float) -> Amount:
        """Enough for the sealed result, whichever of the rivals wins."""
        known = self.usd_per_trial or 0
        costs = [train[name].means("cost") for name in rivals]
        measured = [float(np.nanmean(cost)) for cost in costs if not np.isnan(cost).all()]
        dearest = max(measured) + self.judge_usd_per_trial if measured else known
        return Amount(
            usd=self.reserved_trials * (known + dearest) / 2 * _COST_SLACK,
            calls=math.ceil(self.reserved_trials * self.calls_per_trial * attempts_per_trial),
        )


def affordable_trials(project: Project, work: Workload, rates: Rates, paid: Amount) -> float:
    """The trials that the budget buys after `paid`. Refuses one too small to be worth starting."""
    spec = project.spec
    least = work.least(spec.climb.max_rounds)
    by_calls = ((spec.budget_calls or math.inf) - paid.calls) / rates.calls
    by_usd = ((spec.budget_usd or math.inf) - paid.usd) / rates.usd if rates.usd else math.inf
    if min(by_calls, by_usd) >= least:
        # Dollars buy more trials of a cheaper model, so there only the cap itself ends a climb.
        return by_calls if spec.climb.objective == "cost" else min(by_calls, by_usd)
    key, needed = (
        ("budget_calls", f"{math.ceil(least * rates.calls + paid.calls):,} calls")
        if by_calls < least
        else ("budget_usd", dollars(least * (rates.usd or 0) + paid.usd))
    )
    rounds = min(FEWEST_ROUNDS, spec.climb.max_rounds)
    raise InputError(
        f"{project.path}: {key}: {getattr(spec, key):g} is too small. The baseline "
        f"({work.baseline:,} trials), {rounds} rounds ({work.round:,} each) and the sealed result "
        f"({work.reserved:,}) need at least {needed}. Raise it, lower `repeats`, or use --sample.",
        {"stop": "budget"},
    )
