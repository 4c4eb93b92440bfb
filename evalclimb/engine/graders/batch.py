"""Makes many calls at once outside a run's trials, to grade stored outputs or to write cases."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from evalclimb.ground.base import progress
from evalclimb.ground.base.errors import EvalclimbError, TransientError

Item = TypeVar("Item")
_OUTAGE = 5
"""This many transient errors in a row end the batch."""


async def work_through(
    label: str, items: Sequence[Item], work: Callable[[Item], Awaitable[None]], at_once: int
) -> None:
    """Does the work for each item. Calls in flight finish before it raises, so none is lost."""
    waiting = iter(items)
    errors: list[EvalclimbError] = []
    in_a_row = 0

    async def worker(advance: Callable[[int], None]) -> None:
        nonlocal in_a_row
        for item in waiting:
            try:
                await work(item)
            except EvalclimbError as error:
                errors.append(error)
                in_a_row += 1
            else:
                in_a_row = 0
                advance(1)
            if in_a_row >= _OUTAGE or not all(isinstance(e, TransientError) for e in errors):
                return

    with progress.track(label, len(items)) as advance:
        await asyncio.gather(*(worker(advance) for _ in range(min(at_once, len(items)))))
    if errors:
        raise min(errors, key=lambda error: isinstance(error, TransientError))
