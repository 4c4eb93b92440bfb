"""Errors that reach the user as a message and an exit code, never as a traceback."""

from typing import Any, ClassVar


class EvalclimbError(Exception):
    """`details` are extra fields for the `--json` output."""

    exit_code: ClassVar[int] = 1

    def __init__(self, message: str, details: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.details = details or {}


class CheckFailedError(EvalclimbError):
    """A check said no, such as an untrusted grader."""


class InputError(EvalclimbError):
    """The message gives the place, the bad value and the remedy."""

    exit_code = 2


class InconclusiveError(EvalclimbError):
    """Too noisy, or too many trials unscored, to give an answer."""

    exit_code = 3


class BudgetError(InconclusiveError):
    """The next call could pass `budget_usd` or `budget_calls`."""


class ServiceError(EvalclimbError):
    """A service is unusable and a retry will not help: a bad key, a spend cap, an outage."""

    exit_code = 4


class CallError(EvalclimbError):
    """This one call failed, and others may still succeed."""

    exit_code = 4


class TransientError(CallError):
    """The same call may succeed later. Prefect retries the task that raised it."""

    def __init__(
        self, message: str, retry_after_s: float | None = None, rate_limited: bool = False
    ) -> None:
        super().__init__(message)
        self.retry_after_s = retry_after_s
        self.rate_limited = rate_limited


class CallTimeoutError(TransientError):
    """No answer came in time."""
