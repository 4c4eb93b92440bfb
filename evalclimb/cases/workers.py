"""Spreads long work over worker processes."""

import gc
import signal
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from itertools import islice
from typing import Any, TypeVar

Item = TypeVar("Item")
Done = TypeVar("Done")

BATCH_SIZE = 100
ALONE_S = 2  # about what it takes to start the workers
WORKERS = 2  # each takes 80 MB, and the steps that cannot be shared soon are the limit
IDLE_S = 20  # so that workers do not long outlive a build that is killed


class Workers(ExitStack):
    """They start only once the work proves long."""

    _pool: Any = None

    def in_batches(
        self, work: Callable[[list[Item]], Done], items: Iterable[Item]
    ) -> Iterator[Done]:
        """Gives `work` of each batch, in order."""
        rest = iter(items)
        batches = iter(lambda: list(islice(rest, BATCH_SIZE)), [])
        worked_s = 0.0
        while not self._pool and worked_s < ALONE_S and (batch := next(batches, None)):
            started = time.perf_counter()
            done = work(batch)
            worked_s += time.perf_counter() - started
            yield done
        submitted = (self._started().submit(work, batch) for batch in batches)
        running = deque(islice(submitted, 2 * WORKERS))
        while running:
            yield running.popleft().result()
            running.extend(islice(submitted, 1))

    def _started(self) -> Any:
        # The standard library's pool would rerun a user's script that has no `__main__` guard.
        from loky import ProcessPoolExecutor

        self._pool = self._pool or self.enter_context(
            ProcessPoolExecutor(
                WORKERS,
                timeout=IDLE_S,
                initializer=_prepare,
                env={"PYTHONSAFEPATH": "1"},
            )
        )
        return self._pool


def _prepare() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the command to handle
    gc.set_threshold(50_000)
