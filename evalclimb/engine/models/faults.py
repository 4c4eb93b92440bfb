"""What an HTTP failure means: retry it, give this call up, or stop the run."""

import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

from evalclimb.ground.base.errors import (
    BadRequestError,
    CallError,
    EvalclimbError,
    FlaggedError,
    KeyRefusedError,
    ServiceError,
    TransientError,
)
from evalclimb.ground.base.frozen import now

TOKENS_PER_SILENCE = 2000
_FATAL = {
    402: "Check the account's billing",
    403: "This key may not use it",
    404: "Check the model's name and the address",
    405: "Check the address",
}
_PERHAPS_ONE_CASE = (403, 404, 405)
_OUT_OF_MONEY = (
    "spend_limit_reached",
    "credit balance is too low",
    "billing_error",
    "usage limits",
    "insufficient_quota",
)
_FLAGGED = re.compile(
    r"content.(?:filter|policy)|flagged_input|data_inspection_failed"
    r"|(?:input|prompt|content|message|request) (?:was|has been) flagged",
    re.IGNORECASE,
)
# The status that each kind of error has outside a stream. Bedrock's names end in Exception.
_STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "validationException": 400,
    "context_length_exceeded": 400,
    "invalid_prompt": 400,
    "content_filter": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "throttlingException": 429,
    "overloaded_error": 529,
}


def http_fault(
    who: str, status: int, body: str, headers: Mapping[str, str], key: str = "the key"
) -> EvalclimbError:
    """`key` says which key the request bore, such as "the key in ANTHROPIC_API_KEY"."""
    message = f"{who} answered {status}: {body[:500]}"
    sentence = str(_field(body, "message") or body)
    plain = f"{who} answered {status}: {sentence[:500].rstrip('.')}."
    if status in (400, 403, 422) and _FLAGGED.search(body):
        return FlaggedError(plain)
    # A spend cap arrives as a 429 or a 400, and no wait lifts it.
    if any(sign in body for sign in _OUT_OF_MONEY):
        return ServiceError(f"The account's spend limit is reached. {plain}", next_step="resume")
    if status == 401:
        refused = KeyRefusedError(f"{plain}\nIt refused {key}. Correct it.", next_step="resume")
        refused.summary = f"A service refused {key}."
        return refused
    if status in _FATAL:
        return ServiceError(f"{plain}\n{_FATAL[status]}.", next_step="resume")
    retryable = status in (408, 409, 429) or status >= 500
    if {"true": True, "false": False}.get(headers.get("x-should-retry", ""), retryable):
        limited = status in (429, 529) or "overloaded_error" in body
        return TransientError(message, _retry_after_s(headers), rate_limited=limited)
    return CallError(message) if retryable else BadRequestError(message)


def stream_fault(who: str, body: str) -> EvalclimbError:
    """Classes an error that came after a status of 200, by its own type or code."""
    code, kind = _field(body, "code"), str(_field(body, "type"))
    status = code if isinstance(code, int) else _STATUS_OF_TYPE.get(kind)
    status = status or _STATUS_OF_TYPE.get(str(code), 500)
    return http_fault(who, status, body, {})


def api_fault(who: str, status: int, body: str, headers: Mapping[str, str]) -> EvalclimbError:
    """Returns the error for a status that an app's model API gave it.

    An app may call something else for each case, so one "not found" does not stop the run.
    """
    fault = http_fault(
        who, status, body, headers, "the key or token that the app gets from app.env or app.headers"
    )
    if status in _PERHAPS_ONE_CASE and isinstance(fault, ServiceError):
        return CallError(f"{who} answered {status}: {body[:500]}", refusal=fault)
    return fault


def deadline_s(silence_s: float, max_tokens: int) -> float:
    """Returns how long a whole call may take."""
    return silence_s * max(1, max_tokens / TOKENS_PER_SILENCE)


def _field(body: str, name: str) -> object:
    """Returns a field of an API's error, or None if the body lacks it."""
    with suppress(ValueError, LookupError, TypeError):
        return json.loads(body)["error"][name]
    return None


def _retry_after_s(headers: Mapping[str, str]) -> float | None:
    for name, unit_s in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if math.isfinite(wait := float(headers[name]) * unit_s):
                return wait
    with suppress(KeyError, ValueError, TypeError):
        return (parsedate_to_datetime(headers["retry-after"]) - now()).total_seconds()
    return None
