"""Grades many stored outputs at once, outside a run's trials."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from evalclimb import progress
from evalclimb.errors import EvalclimbError, TransientError

Item = TypeVar("Item")
_OUTAGE = 5
"""Transient errors in a row."""


async def work_through(
    label: str, items: Sequence[Item], work: Callable[[Item], Awaitable[None]], at_once: int
) -> None:
    """Lets calls in flight finish before it raises, so that a retry has only the rest to do."""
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
