"""How hard a service is pressed: fewer trials under rate limits, and none in an outage."""

import asyncio
import logging
import resource
import time
from collections import deque
from contextlib import suppress

from evalclimb.engine.context.run_context import RunContext
from evalclimb.ground.base.errors import CallError, ServiceError

log = logging.getLogger("evalclimb")

MAX_BACKOFF_S = 15
# One slot lost per rate limit and this much won per success: the limit stops falling
# once fewer than one call in six is turned away.
RECOVERY_PER_SUCCESS = 0.2
FIRST_CASES = 10  # fewer could all be cases for which the app finds nothing
SPARE_FILES = 100  # for Prefect, the store and Python itself
FILES_PER_PROCESS = 4


def within_open_file_limit(context: RunContext) -> RunContext:
    """Raises the limit on open files as `concurrency` needs, and else lowers that to fit.

    macOS starts with a limit of 256, and each trial holds sockets and its processes' pipes.
    """
    app, wanted = context.spec.app, context.spec.concurrency
    # One process is the app's or a grader's, and the sockets are the app's, a judge's and a user's.
    per_trial = FILES_PER_PROCESS * (2 if app.user and app.user.python else 1) + 3
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = SPARE_FILES + per_trial * wanted
    if not 0 <= soft < needed:  # no limit at all is given as a negative number
        return context
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard if 0 <= hard < needed else needed, hard))
    allowed = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if allowed >= needed:
        return context
    fits = max(1, (allowed - SPARE_FILES) // per_trial)
    log.warning(
        "Running %d trials at once instead of %d, because this process may have only %d open "
        "files. Raise that with `ulimit -n %d`.",
        *(fits, wanted, allowed, needed),
    )
    return context.with_settings(concurrency=fits)


def backoff_s(first_s: float, failures: int) -> float:
    return float(min(first_s * 2**failures, MAX_BACKOFF_S))


class Pace:
    """A first-come, first-served semaphore whose size adapts."""

    def __init__(self, most: int) -> None:
        self.limit = float(most)
        self._most = most
        self._running = 0
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._paused_until = 0.0
        self._moved = asyncio.Event()

    async def wants_more(self) -> None:
        """Returns once too few trials are waiting to keep every slot busy."""
        while len(self._waiting) > self._most:
            self._moved.clear()
            await self._moved.wait()

    def succeeded(self) -> None:
        self.limit = min(self._most, self.limit + RECOVERY_PER_SUCCESS)

    def slow_down(self, retry_after_s: float | None) -> None:
        """Retry-After speaks for the account, so it holds back every trial."""
        self.limit = max(1, self.limit - 1)
        self._paused_until = max(self._paused_until, time.monotonic() + (retry_after_s or 0))

    async def __aenter__(self) -> None:
        turn = asyncio.get_running_loop().create_future()
        self._waiting.append(turn)
        self._admit()
        try:
            await turn
            while (pause_s := self._paused_until - time.monotonic()) > 0:
                await asyncio.sleep(pause_s)
        except asyncio.CancelledError:
            if not turn.cancelled():
                await self.__aexit__()
            raise

    async def __aexit__(self, *_: object) -> None:
        self._running -= 1
        self._admit()

    def _admit(self) -> None:
        while self._waiting and self._running < int(self.limit):
            turn = self._waiting.popleft()
            if not turn.cancelled():
                self._running += 1
                turn.set_result(None)
        if len(self._waiting) <= self._most:
            self._moved.set()


FEWEST_CASES = 5  # fewer could simply be cases that the service chokes on


class OutageWatch:
    def __init__(self, longest_s: float, cases: int, any_success: bool) -> None:
        self._longest_s = longest_s
        self._enough = min(FEWEST_CASES, cases)
        self._any_success = any_success
        self._since = time.monotonic()
        self._failing: set[str] = set()
        self._last_error = ""

    def succeeded(self) -> None:
        self._any_success = True
        self._since = time.monotonic()
        self._failing.clear()

    def failed(self, case_id: str, error: str) -> None:
        self._failing.add(case_id)
        self._last_error = error

    @property
    def has_lasted(self) -> bool:
        return self._is_wide and time.monotonic() - self._since >= self._longest_s

    @property
    def is_total(self) -> bool:
        return self._is_wide and not self._any_success

    @property
    def _is_wide(self) -> bool:
        return bool(self._failing) and len(self._failing) >= self._enough

    def error(self) -> ServiceError:
        return ServiceError(
            f"The service is down: nothing has succeeded for {time.monotonic() - self._since:.0f} s"
            f".\nThe last error: {self._last_error}\nAdd --resume once it is back."
        )


class RefusalWatch:
    """Tells a refusal that every case gets, such as a wrong address, from a few cases' own.

    It goes by the cases that began first, since a refusal comes back sooner than an answer.
    """

    def __init__(self, cases: int, any_success: bool) -> None:
        self._enough = 0 if any_success else min(FIRST_CASES, cases)
        self._refused: dict[str, bool] = {}

    def began(self, case_id: str) -> None:
        if len(self._refused) < self._enough:
            self._refused.setdefault(case_id, False)

    def ended(self, case_id: str, failure: CallError | None) -> None:
        """Raises the refusal once each of the first cases has had one, and none an answer."""
        if failure is None:
            self._enough, self._refused = 0, {}
        elif failure.refusal and case_id in self._refused:
            self._refused[case_id] = True
            if sum(self._refused.values()) == self._enough:
                raise failure.refusal
