"""The stored record of what a run has spent."""

from datetime import datetime
from typing import Literal

from evalclimb.ground.base.frozen import Frozen
from evalclimb.ground.store.store import Store
from evalclimb.ground.store.table import Table

Role = Literal["app", "judge", "proposer", "author", "user"]


class SpendRow(Frozen):
    """About a second's calls to one model, failed ones included; or a change to what is held."""

    run: str
    at: datetime
    role: Role | None = None
    model: str | None = None
    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cost_usd: float | None = 0
    held_calls: int = 0
    held_usd: float = 0
    batch: str | None = None
    """The key of the batch that this row holds money for, or pays for."""
    probe: bool = False
    """These calls only tried the model, with none of the run's own prompts."""
    unreported: int = 0
    """Calls to the user's own app that failed, and so reported no cost."""


SPEND = Table("spend", SpendRow)


class Spend(Frozen):
    calls: int
    usd: float | None
    """None if any call's price is unknown."""
    by_role: dict[Role, float | None]
    held_calls: int
    held_usd: float
    """What lost calls may have cost at most. It counts against the budget, not as cost."""


def spent(store: Store, *runs: str) -> Spend:
    rows = [row for run in runs for row in store.read(SPEND, run)]
    by_role: dict[Role, float | None] = {}
    for row in rows:
        if row.role:
            by_role[row.role] = total_usd(by_role.get(row.role, 0), row.cost_usd)
    if by_role.get("app") == 0 and all(r.unreported == r.calls for r in rows if r.role == "app"):
        by_role["app"] = None
    return Spend(
        calls=sum(row.calls for row in rows),
        usd=total_usd(*by_role.values()),
        by_role=by_role,
        held_calls=sum(row.held_calls for row in rows),
        held_usd=max(0, round(sum(row.held_usd for row in rows), 9)),
    )


def total_usd(*costs: float | None) -> float | None:
    return None if None in costs else sum(cost or 0.0 for cost in costs)
