"""Spreads the batches of a large source over worker processes."""

import signal
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import TypeVar

Item = TypeVar("Item")
Done = TypeVar("Done")

BATCH_SIZE = 500
LEAST_BATCHES = 16  # fewer are done before workers would have started
WORKERS = 2  # each takes 100 MB, and reading, which cannot be shared, soon is the limit
IDLE_S = 20  # so that workers do not long outlive a build that is killed


def in_batches(work: Callable[[list[Item]], Done], items: Iterable[Item]) -> Iterator[Done]:
    """Gives `work` of each batch, in order."""
    rest = iter(items)
    batches = iter(lambda: list(islice(rest, BATCH_SIZE)), [])
    first = list(islice(batches, LEAST_BATCHES))
    if len(first) < LEAST_BATCHES:
        yield from map(work, first)
        return
    # The standard library's pool would rerun a user's script that has no `__main__` guard.
    from loky import ProcessPoolExecutor

    with ProcessPoolExecutor(
        WORKERS,
        timeout=IDLE_S,
        initializer=signal.signal,
        initargs=(signal.SIGINT, signal.SIG_IGN),
        env={"PYTHONSAFEPATH": "1"},
    ) as pool:
        submitted = (pool.submit(work, batch) for batch in chain(first, batches))
        running = deque(islice(submitted, 2 * WORKERS))
        while running:
            yield running.popleft().result()
            running.extend(islice(submitted, 1))
