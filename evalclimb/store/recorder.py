"""Buffers rows so that a crash loses a second or two of them at most."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

from evalclimb.errors import ServiceError
from evalclimb.store.store import Store
from evalclimb.store.table import Row, Table

FLUSH_EVERY_S = 1.0


@asynccontextmanager
async def flushing(flush: Callable[[], None]) -> AsyncIterator[None]:
    """Calls `flush` every second, and once more however the block ends."""

    async def repeat() -> None:
        while True:
            await asyncio.sleep(FLUSH_EVERY_S)
            # Rows stay buffered through a passing fault; the last flush reports a lasting one.
            with suppress(ServiceError):
                flush()

    repeating = asyncio.create_task(repeat())
    try:
        yield
    finally:
        repeating.cancel()
        flush()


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
