"""Tells an outage from a few bad trials."""

import time

from evalclimb.errors import ServiceError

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
