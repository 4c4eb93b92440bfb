"""One attempt at a trial, classified."""

import time
from typing import Any

from evalclimb.apps.app import FINISHED, App, Assignment, CrashError, Response
from evalclimb.cases.case import Case
from evalclimb.errors import CallError, CallTimeoutError, TransientError
from evalclimb.frozen import now
from evalclimb.models.ledger import tallying
from evalclimb.models.names import same_model
from evalclimb.trials.trial import Outcome, Trial
from evalclimb.variant import Variant

_NO_RESPONSE = Response()


async def attempt(
    app: App | None, case: Case, variant: Variant, identity: dict[str, Any]
) -> tuple[Trial, CallError | None]:
    """With no app, the case's logged answer stands in. Errors that end the run are raised."""
    started_at, clock = now(), time.perf_counter()
    response, failure = _NO_RESPONSE, None
    with tallying() as tally:
        try:
            response = await app.run(Assignment.of(case, variant)) if app else _logged(case)
            outcome, error = _classify(response, variant.model)
        except CallError as raised:
            outcome, error, failure = _classify_failure(raised), str(raised), raised
    trial = Trial(
        **identity,
        started_at=started_at,
        latency_s=time.perf_counter() - clock - tally.waited_s,
        outcome=outcome,
        error=error,
        transient=isinstance(failure, TransientError),
        answer=response.answer,
        transcript=response.transcript,
        context=response.context,
        end_state=response.end_state,
        stop_reason=None if failure else response.stop_reason,
        served_model=response.served_model,
        calls=tally.calls,
        cost_usd=tally.cost_usd,
        **(vars(tally.usage) if tally.usage else {}),
    )
    return trial, failure


def _logged(case: Case) -> Response:
    if case.logged is None:
        raise CrashError("This case has no logged answer.")
    return Response(
        **dict(case.logged), stop_reason="refusal" if case.logged.refused else "end_turn"
    )


def _classify(response: Response, asked: str | None) -> tuple[Outcome, str | None]:
    if not same_model(asked, response.served_model):
        return "wrong_model", f"Asked for {asked}, but {response.served_model} answered."
    if response.stop_reason == "refusal":
        return "refused", None
    if response.stop_reason in FINISHED:
        return "answered", None
    return "cut_off", f"The reply stopped early: {response.stop_reason}."


def _classify_failure(error: CallError) -> Outcome:
    if isinstance(error, CallTimeoutError):
        return "timed_out"
    return "app_crash" if isinstance(error, CrashError) else "api_error"
