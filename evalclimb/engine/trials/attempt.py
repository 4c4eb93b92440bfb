"""One attempt at a trial, classified."""

import time
from typing import Any

from evalclimb.engine.apps.app import CodeTimeoutError, CrashError, Response
from evalclimb.engine.apps.choose import AppUnderTest
from evalclimb.engine.models.meter import Meter
from evalclimb.engine.models.names import ServedModels
from evalclimb.engine.models.stops import FINISHED
from evalclimb.engine.trials.trial import Fault, Trial, TrialOutcome
from evalclimb.ground.base.case import Case
from evalclimb.ground.base.errors import (
    BadRequestError,
    CallError,
    CallTimeoutError,
    FlaggedError,
    TransientError,
    WrongModelError,
)
from evalclimb.ground.base.frozen import now
from evalclimb.ground.base.variant import Variant

_NO_RESPONSE = Response()
_FAULTS: dict[TrialOutcome, Fault] = {"cut_off": "app", "wrong_model": "infrastructure"}


async def attempt(
    app: AppUnderTest | None,
    case: Case,
    variant: Variant,
    identity: dict[str, Any],
    served: ServedModels,
    meter: Meter,
) -> tuple[Trial, CallError | None]:
    """With no app, the case's logged answer stands in. Errors that end the run are raised."""
    started_at, clock = now(), time.perf_counter()
    response, failure = _NO_RESPONSE, None
    fault: Fault | None
    try:
        response = await app.answer(case, variant, meter) if app else _logged(case)
        outcome, error = _classify(response, variant.model, served)
        fault = _FAULTS.get(outcome)
    except FlaggedError as flagged:  # the app's own code did not handle it
        response = Response(stop_reason="refusal", transcript=flagged.transcript)
        outcome, error, fault = "refused", None, None
    except CallError as raised:
        outcome, error, failure = _classify_failure(raised), str(raised), raised
        is_own = app and isinstance(raised, CrashError | CodeTimeoutError | BadRequestError)
        fault = "app" if is_own else "infrastructure"
    tally = meter.tally
    trial = Trial(
        **identity,
        started_at=started_at,
        latency_s=None if tally.batched else max(0, time.perf_counter() - clock - tally.waited_s),
        outcome=outcome,
        fault=fault,
        error=error,
        transient=isinstance(failure, TransientError),
        answer=response.answer,
        transcript=failure.transcript if failure else response.transcript,
        context=response.context,
        end_state=response.end_state,
        diff=response.diff,
        ended_by=response.ended_by,
        stop_reason=None if failure else response.stop_reason,
        served_model=response.served_model,
        calls=tally.calls,
        cost_usd=tally.cost_usd,
        steady_usd=tally.steady_usd,
        **(vars(tally.usage) if tally.usage else {}),
    )
    return trial, failure


def _logged(case: Case) -> Response:
    if case.logged is None:
        raise CrashError("This case has no logged answer.")
    return Response(
        **dict(case.logged), stop_reason="refusal" if case.logged.refused else "end_turn"
    )


def _classify(
    response: Response, asked: str | None, served: ServedModels
) -> tuple[TrialOutcome, str | None]:
    if mismatch := served.mismatch(asked, response.served_model):
        return "wrong_model", mismatch
    if response.stop_reason == "refusal":
        return "refused", None
    if response.stop_reason in FINISHED:
        return "answered", None
    return "cut_off", f"The reply stopped early: {response.stop_reason}."


def _classify_failure(error: CallError) -> TrialOutcome:
    if isinstance(error, WrongModelError):
        return "wrong_model"
    if isinstance(error, CallTimeoutError | CodeTimeoutError):
        return "timed_out"
    if isinstance(error, BadRequestError) or (isinstance(error, CrashError) and error.refusal):
        return "bad_request"
    return "app_crash" if isinstance(error, CrashError) else "api_error"
