"""Runs the app on cases, for trials, samples and frozen baselines alike."""

from collections.abc import Callable
from typing import Any

from evalclimb.engine.apps.choose import AppUnderTest
from evalclimb.engine.apps.secrets import Secrets
from evalclimb.engine.context.run_context import RunContext
from evalclimb.engine.models.meter import Meter
from evalclimb.engine.models.names import ServedModels
from evalclimb.engine.models.refusals import RefusalWatch
from evalclimb.engine.trials.attempt import attempt
from evalclimb.engine.trials.trial import Trial
from evalclimb.ground.base.case import Case
from evalclimb.ground.base.errors import TransientError
from evalclimb.ground.base.variant import Variant

FIRST_CASES = 10  # fewer could all be cases for which the app finds nothing


class AppRunner:
    """Makes attempts whose faults are classified and whose secrets are hidden."""

    def __init__(
        self,
        context: RunContext,
        app: AppUnderTest | None,
        served: ServedModels,
        cases: int,
        any_success: bool,
    ) -> None:
        """With no `app`, logged answers stand in. `any_success` says if it has answered before."""
        self._app, self._served = app, served
        self._secrets = Secrets(context)
        self._refusals = RefusalWatch(min(FIRST_CASES, cases), lambda: any_success)

    async def attempt(
        self,
        case: Case,
        variant: Variant,
        identity: dict[str, Any],
        meter: Meter,
        record: Callable[[Trial], None],
    ) -> Trial:
        """Gives `record` the attempt however it ends, and raises if it should be tried again.

        The trial that is returned still holds any secret, and is only for the graders.
        """
        self._refusals.began(case.id)
        with self._secrets.hiding_in_errors():
            trial, failure = await attempt(self._app, case, variant, identity, self._served, meter)
            record(self._secrets.hide_in_output(trial, case))
            if failure is None:
                self._refusals.answered()
            elif failure.refusal:
                self._refusals.refused(case.id, failure.refusal)
            elif isinstance(failure, TransientError):
                raise failure
        return trial
