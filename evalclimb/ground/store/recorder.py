"""Buffers rows so that a crash loses a second or two of them at most."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

from evalclimb.ground.base.errors import ServiceError
from evalclimb.ground.store.store import Store
from evalclimb.ground.store.table import Row, Table

FLUSH_EVERY_S = 1.0
RETRY_WAITS_S = (0.25, 0.75, 2)


@asynccontextmanager
async def flushing(flush: Callable[[], None]) -> AsyncIterator[None]:
    """Calls `flush` every second, and once more however the block ends.

    If the store keeps refusing, the block is cancelled: its calls would be paid for and lost.
    """
    failures: list[ServiceError] = []

    async def repeat(block: asyncio.Timeout) -> None:
        try:
            while True:
                await asyncio.sleep(FLUSH_EVERY_S)
                _insist(flush)
        except ServiceError as error:
            failures.append(error)
            block.reschedule(0)

    try:
        async with asyncio.timeout(None) as block:
            repeating = asyncio.create_task(repeat(block))
            try:
                yield
            finally:
                repeating.cancel()
    except TimeoutError:
        if failures:
            raise failures[0] from None
        raise
    finally:
        _insist(flush)


def _insist(flush: Callable[[], None]) -> None:
    for wait_s in RETRY_WAITS_S:
        with suppress(ServiceError):
            return flush()
        time.sleep(wait_s)  # holds up the event loop, so that no call starts meanwhile
    try:
        return flush()
    except ServiceError as error:
        raise error from None  # with its cause the step would be retried, and lose more calls


class Recorder:
    """Writes tables in the order that they were first added to: a trial before its grades."""

    def __init__(self, store: Store, run: str) -> None:
        self._store = store
        self._run = run
        self._pending: dict[Table[Any], list[Any]] = {}

    def add(self, table: Table[Row], rows: Sequence[Row]) -> None:
        self._pending.setdefault(table, []).extend(rows)

    def flush(self) -> None:
        for table, rows in self._pending.items():
            self._store.append(table, rows, self._run)
            rows.clear()
