"""Errors that reach the user as a message and an exit code, never as a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, ClassVar

from evalclimb.ground.base.next_step import NextStep

if TYPE_CHECKING:
    from evalclimb.ground.base.conversation import Message


class EvalclimbError(Exception):
    """The message says what happened, and the presenter words `next_step` for its reader.

    `details` are extra fields for the `--json` output.
    """

    exit_code: ClassVar[int] = 1
    summary: str | None = None
    """What Prefect and notifications are told. The message may quote a case, and this may not."""

    def __init__(
        self, message: str, details: dict[str, Any] | None = None, next_step: NextStep | None = None
    ) -> None:
        super().__init__(message)
        self.details = details or {}
        self.next_step = next_step


@contextmanager
def quoting_no_case() -> Iterator[None]:
    """Marks code that reads no case's text, so that Prefect may be told its errors in full."""
    try:
        yield
    except EvalclimbError as error:
        error.summary = str(error)
        raise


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


class KeyRefusedError(ServiceError):
    """A service does not accept the key. The message says where that key came from."""


class CallError(EvalclimbError):
    """This one call failed, and others may still succeed."""

    exit_code = 4
    transcript: tuple["Message", ...] = ()
    """If it broke off a conversation, what had been said until then."""

    def __init__(self, message: str, *, refusal: ServiceError | None = None) -> None:
        """`refusal` is the error to stop with, should every call fail in this way."""
        super().__init__(message)
        self.refusal = refusal


class BadRequestError(CallError):
    """The request itself was rejected, for example as too long. Whoever built it is at fault."""


class FlaggedError(BadRequestError):
    """The provider's moderation turned this input away, which counts as a refusal."""


class WrongModelError(CallError):
    """Another model answered than the one that was asked."""


class TransientError(CallError):
    """The same call may succeed later. Prefect retries the task that raised it."""

    was_retried = False
    """One task has used up its retries on it, so the tasks around that one do not start over."""

    def __init__(
        self, message: str, retry_after_s: float | None = None, rate_limited: bool = False
    ) -> None:
        super().__init__(message)
        self.retry_after_s = retry_after_s
        self.rate_limited = rate_limited


class NotReachedError(TransientError):
    """No connection was made, so nothing was spent."""


class CallTimeoutError(TransientError):
    """No answer came in time."""
