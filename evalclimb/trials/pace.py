"""How many trials run at once: fewer under rate limits, more again as calls succeed."""

import asyncio
import time
from collections import deque

MAX_BACKOFF_S = 15
# One slot lost per rate limit and this much won per success: the limit stops falling
# once fewer than one call in six is turned away.
RECOVERY_PER_SUCCESS = 0.2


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
