"""The one loop that makes many calls at once: fewer under a rate limit, and none in an outage."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from typing import Generic, TypeVar

from evalclimb.ground.base import progress
from evalclimb.ground.base.errors import ServiceError, TransientError
from evalclimb.ground.spec.evalfile import EvalSpec

Key = TypeVar("Key", bound=Hashable)
Item = TypeVar("Item")

MAX_BACKOFF_S = 15
# One slot lost per rate limit and this much won per success: the limit stops falling
# once fewer than one call in six is turned away.
RECOVERY_PER_SUCCESS = 0.2
FEWEST_CASES = 5  # fewer could simply be cases that the service chokes on


def backoff_s(first_s: float, failures: int) -> float:
    return float(min(first_s * 2**failures, MAX_BACKOFF_S))


class OutageError(ServiceError):
    """Nothing has succeeded for too long."""

    def __init__(self, message: str, last: TransientError | None = None) -> None:
        super().__init__(message, next_step="resume")
        self.last = last


class OutageWatch:
    """Tells a service that is down from a few cases on which it fails."""

    def __init__(self, patience_s: float, cases: int, any_success: bool = False) -> None:
        self._patience_s = patience_s
        self._enough = min(FEWEST_CASES, cases)
        self._any_success = any_success
        self._since = time.monotonic()
        self._failing: set[Hashable] = set()
        self._last_error: TransientError | None = None

    def succeeded(self) -> None:
        self._any_success = True
        self._since = time.monotonic()
        self._failing.clear()

    def failed(self, case: Hashable, error: TransientError) -> None:
        self._failing.add(case)
        self._last_error = error

    @property
    def has_lasted(self) -> bool:
        return self._is_wide and time.monotonic() - self._since >= self._patience_s

    @property
    def is_total(self) -> bool:
        return self._is_wide and not self._any_success

    @property
    def _is_wide(self) -> bool:
        return bool(self._failing) and len(self._failing) >= self._enough

    def error(self) -> OutageError:
        return OutageError(
            f"The service is down: nothing has succeeded for {time.monotonic() - self._since:.0f} s"
            f".\nThe last error: {self._last_error}",
            self._last_error,
        )


class Pool(Generic[Key]):
    """Does the work for each key, up to `concurrency` at once, in the order given.

    `work` returns whether the service answered. A `TransientError` from it asks for another try,
    and any other error stops the pool. Work under way is paid for, so it always finishes.
    """

    def __init__(
        self,
        spec: EvalSpec,
        work: Callable[[Key], Awaitable[bool]],
        case_of: Mapping[Key, Hashable],
        outage: OutageWatch,
    ) -> None:
        """`case_of` holds every key that the pool will be given, with the case that it is about."""
        self.outage = outage
        self.stopped_by: Exception | None = None
        self._work, self._case_of, self._unstarted = work, case_of, set(case_of)
        self._most, self._longest_wait_s = spec.concurrency, spec.faults.silence_s
        self._limit = float(spec.concurrency)
        self._running = self._waiting = 0
        self._paused_until = 0.0
        self._starting = asyncio.Lock()
        self._changed = asyncio.Event()

    async def run(self, keys: Sequence[Key]) -> dict[Key, TransientError]:
        """Tries each key once, and returns those that another try may complete.

        Calls may overlap. They then share the slots, and the earlier call's keys go first.
        """
        failed: dict[Key, TransientError] = {}
        self._waiting += len(keys)
        async with asyncio.TaskGroup() as group, self._starting:
            for key in keys:
                if not await self._take_slot():
                    break
                group.create_task(self._try(key, failed))
        if self.stopped_by:
            raise self.stopped_by
        return {key: failed[key] for key in keys if key in failed}

    async def wants_more(self) -> None:
        """Returns once too few keys are waiting to keep every slot busy."""
        while self._waiting > self._most and not self.stopped_by:
            await self._changed.wait()

    def stop(self, error: Exception) -> None:
        """Starts no further work. `run` then raises the first error that stopped the pool."""
        self.stopped_by = self.stopped_by or error
        self._wake()

    async def _take_slot(self) -> bool:
        """Waits for a free slot and for the end of any pause. Returns false if the pool stops."""
        while not self.stopped_by:
            pause_s = self._paused_until - time.monotonic()
            if pause_s <= 0 and self._running < int(self._limit):
                self._running += 1
                self._waiting -= 1
                self._wake()
                return True
            with suppress(TimeoutError):
                async with asyncio.timeout(pause_s if pause_s > 0 else None):
                    await self._changed.wait()
        return False

    async def _try(self, key: Key, failed: dict[Key, TransientError]) -> None:
        self._unstarted.discard(key)
        try:
            if not self.stopped_by and await self._work(key):
                self.outage.succeeded()
                self._limit = min(self._most, self._limit + RECOVERY_PER_SUCCESS)
        except TransientError as error:
            failed[key] = error
            self._back_off(key, error)
        except Exception as error:
            self.stop(error)
        finally:
            self._running -= 1
            self._wake()

    def _back_off(self, key: Key, error: TransientError) -> None:
        wait_s = error.retry_after_s or 0
        self.outage.failed(self._case_of[key], error)
        if wait_s > self._longest_wait_s:
            advice = f"It asks for a wait of {wait_s:.0f} s."
            self.stop(ServiceError(f"{error}\n{advice}", next_step="resume"))
        elif self.outage.has_lasted and (self._unstarted or self.outage.is_total):
            self.stop(self.outage.error())
        elif error.rate_limited:  # Retry-After speaks for the account, so it holds back all work
            self._limit = max(1, self._limit - 1)
            self._paused_until = max(self._paused_until, time.monotonic() + wait_s)

    def _wake(self) -> None:
        self._changed.set()  # wakes all who wait now
        self._changed.clear()


async def work_through(
    label: str, items: Sequence[Item], work: Callable[[Item], Awaitable[None]], spec: EvalSpec
) -> None:
    """Does the work for each item, and raises a `TransientError` if any is left for a retry.

    The calling task's retries wait out an outage, so this gives up at the first sign of one.
    """

    async def work_on(index: int) -> bool:
        await work(items[index])
        advance(1)
        return True

    indices = range(len(items))
    pool = Pool(spec, work_on, {index: index for index in indices}, OutageWatch(0, len(items)))
    with progress.track(label, len(items)) as advance:
        try:
            failed = await pool.run(indices)
        except OutageError as outage:
            raise outage.last or outage from None
    if failed:
        raise max(failed.values(), key=lambda error: error.retry_after_s or 0)
