"""What an HTTP failure means: retry it, give this call up, or stop the run."""

import math
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

from evalclimb.errors import CallError, EvalclimbError, ServiceError, TransientError
from evalclimb.frozen import now

_FATAL = {
    401: "Check the key (ANTHROPIC_API_KEY, the credentials block or app.headers)",
    402: "Check the account's billing",
    403: "This key may not use it",
    404: "Check the model's name and the address",
    405: "Check the address",
}
_OUT_OF_MONEY = (
    "spend_limit_reached",
    "credit balance is too low",
    "billing_error",
    "usage limits",
)


def http_fault(who: str, status: int, body: str, headers: Mapping[str, str]) -> EvalclimbError:
    message = f"{who} answered {status}: {body[:500]}"
    # A spend cap arrives as a 429 or a 400, and no wait lifts it.
    if any(sign in body for sign in _OUT_OF_MONEY):
        return ServiceError(f"The account's spend limit is reached. {message}")
    if status in _FATAL:
        return ServiceError(f"{message}\n{_FATAL[status]}, then add --resume to go on.")
    # An error in mid-stream keeps the stream's status of 200.
    retryable = status in (200, 408, 409, 429) or status >= 500
    if {"true": True, "false": False}.get(headers.get("x-should-retry", ""), retryable):
        limited = status in (429, 529) or "overloaded_error" in body
        return TransientError(message, _retry_after_s(headers), rate_limited=limited)
    return CallError(message)


def _retry_after_s(headers: Mapping[str, str]) -> float | None:
    for name, unit_s in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if math.isfinite(wait := float(headers[name]) * unit_s):
                return wait
    with suppress(KeyError, ValueError, TypeError):
        return (parsedate_to_datetime(headers["retry-after"]) - now()).total_seconds()
    return None
