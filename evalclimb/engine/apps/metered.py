"""Runs a user's code with its model calls sent through the gateway, and accounts for the rest."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass

from evalclimb.engine.apps.folder import Seed
from evalclimb.engine.apps.stand_ins import StandIns
from evalclimb.engine.apps.user_code import Session, UserCode
from evalclimb.engine.context.budget import Amount
from evalclimb.engine.context.run_context import RunContext
from evalclimb.engine.models.gateway.channel import Channel
from evalclimb.engine.models.gateway.invocation import Invocation, passed_the_bound
from evalclimb.engine.models.gateway.record import CALLS
from evalclimb.engine.models.ledger import Ledger
from evalclimb.engine.models.meter import Charge, Meter, Tally
from evalclimb.engine.models.model import Usage
from evalclimb.engine.models.session import Models
from evalclimb.engine.models.spend import Role
from evalclimb.ground.base.errors import (
    BudgetError,
    CallError,
    EvalclimbError,
    InputError,
    NotReachedError,
)
from evalclimb.ground.base.variant import Variant
from evalclimb.ground.spec.evalfile import EvalFile

FIRST_REQUESTS = 10  # fewer could all be cases that need no model
ROUNDING_USD = 0.0001
ONLY_LISTED_VARIABLES = "Of your environment variables, it gets its model key and those in app.env."
_OWN_ADDRESS = (
    "If it calls a model at an address written in its code, it sent a token that only the gateway "
    "takes: set `app.gateway: false` to give it the real key."
)


class MeteredCode:
    def __init__(self, context: RunContext, models: Models, role: Role, code: UserCode) -> None:
        self.code = code
        self._context, self._models = context, models
        self._role: Role = role
        is_seen = context.spec.app.gateway and not code.in_process
        self._stand_ins = StandIns(context, code) if is_seen else None

    @asynccontextmanager
    async def session(
        self, variant: Variant | None, fixtures: Seed, meter: Meter
    ) -> AsyncIterator[tuple[Session, Channel | None]]:
        """Calls are let through only within `invoking` or `OwnCosts.request`, given the channel."""
        if not self._stand_ins:
            async with self.code.session(variant, fixtures, {}, meter) as session:
                yield session, None
            return
        with meter.off_the_clock():
            gateway = await self._models.gateway()
        with gateway.channel() as channel:
            variables = self._stand_ins.variables(channel)
            files = {**self._stand_ins.files(channel), **fixtures}
            async with self.code.session(variant, files, variables, meter) as session:
                yield session, channel

    def invoking(
        self, channel: Channel | None, meter: Meter
    ) -> AbstractAsyncContextManager[Invocation]:
        """Meters one call of code that reports no cost of its own, such as a grader or a tool."""
        return _watching(Invocation(self._context, self._models.ledger, self._role, meter), channel)


@asynccontextmanager
async def _watching(invocation: Invocation, channel: Channel | None) -> AsyncIterator[Invocation]:
    """Raises what the gateway saw go wrong, in place of whatever the code made of it."""
    failure = None
    if channel:
        channel.invocation = invocation
    try:
        yield invocation
    except EvalclimbError as error:
        failure = error
    finally:
        if channel:
            channel.invocation = None
        await invocation.finish()
    if failure and channel and not invocation.calls and re.search(r"\b401\b", str(failure)):
        failure.args = (f"{str(failure).rstrip()}\n{_OWN_ADDRESS}",)
    if fault := invocation.fault(has_failed=bool(failure)) or failure:
        if isinstance(fault, CallError):
            fault.transcript = invocation.steps()
        raise fault


@dataclass
class Request:
    """One request to code that may report its own cost. The caller fills in what it does."""

    invocation: Invocation
    cost_usd: float | None = None
    usage: Usage | None = None
    model: str | None = None


class OwnCosts:
    """Holds an app or a simulated user under the caps, with what the gateway cannot see of it.

    Only `max_call_usd` can bound that. Without it, requests under a dollar cap go one at a time
    until the gateway has seen a call, and the first sign of spending elsewhere stops the run.
    """

    def __init__(self, context: RunContext, ledger: Ledger, role: Role) -> None:
        app = context.spec.app
        self._context, self._ledger = context, ledger
        self._role: Role = role
        self._bound_usd = (app.user if role == "user" and app.user else app).max_call_usd
        self._setting = "app.user.max_call_usd" if role == "user" else "app.max_call_usd"
        recorded = ledger.context.store.arrow(CALLS, ledger.context.run, ["role"])
        self._is_seen = role in recorded["role"].to_pylist()
        self._is_open = bool(self._bound_usd) or not ledger.caps_money
        self._running = self._unseen_requests = self._most_calls = 0
        self._worst_call_usd = self._most_usd = 0.0
        self._changed = asyncio.Event()
        self._refusal: InputError | None = None

    @asynccontextmanager
    async def request(
        self, name: str, channel: Channel | None, meter: Meter
    ) -> AsyncIterator[Request]:
        async with (
            self._turn(meter),
            self._ledger.charge(self._role, name, lambda: self._bound_usd or 0, meter) as charge,
        ):
            request = Request(Invocation(self._context, self._ledger, self._role, meter, charge))
            request.invocation.on_call = self._note_a_call
            try:
                async with _watching(request.invocation, channel):
                    yield request
            except BudgetError:
                charge.calls = 0  # those that were sent have counted themselves
                raise
            except CallError as error:
                charge.lost = not isinstance(error, NotReachedError)
                charge.unreported = charge.calls
                if request.invocation.has_unpriced:
                    charge.cost_usd = None
                if not (self._is_open or self._is_seen) and self._role == "app":
                    self._refusal = InputError(
                        f"The app failed before any model call was seen: {str(error).rstrip()}\n"
                        f"{ONLY_LISTED_VARIABLES} If it is meant to fail on some cases, or its "
                        f"calls bypass the gateway, budget_usd needs {self._setting}."
                    )
                    raise self._refusal from None
                raise
            seen = request.invocation.tally
            self._most_usd = max(self._most_usd, seen.cost_usd or 0)
            self._most_calls = max(self._most_calls, seen.calls)
            self._bill(request, charge)
            if channel and self._unseen_requests == FIRST_REQUESTS:
                unseen = "The app has made no model call through the gateway, and reports no cost."
                self._context.warnings.log_once(f"{unseen} {_OWN_ADDRESS}")
            self._check(seen, charge)

    @asynccontextmanager
    async def _turn(self, meter: Meter) -> AsyncIterator[None]:
        with meter.off_the_clock():
            while self._running and self._running + 1 > self._most_at_once():
                await self._changed.wait()
        if self._refusal:
            raise self._refusal
        self._running += 1
        try:
            yield
        finally:
            self._running -= 1
            self._wake()

    def _most_at_once(self) -> float:
        """No more requests start than can finish, or the cap would be spent on halves of many."""
        usd = 0 if self._bound_usd else self._worst_call_usd + self._most_usd
        each = Amount(usd=usd, calls=self._most_calls)
        return self._ledger.room_for(each) if self._is_open else 1

    def _note_a_call(self, worst_usd: float) -> None:
        self._worst_call_usd = max(self._worst_call_usd, worst_usd)
        if not (self._is_seen and self._is_open):
            self._is_seen = self._is_open = True
            self._wake()

    def _wake(self) -> None:
        self._changed.set()  # wakes all who wait now
        self._changed.clear()

    def _bill(self, request: Request, charge: Charge) -> None:
        """Charges what the code reports beyond the calls that the gateway has charged."""
        spec, invocation = self._context.spec, request.invocation
        seen = invocation.tally
        unseen = _beyond(request.usage, seen.usage)
        if request.cost_usd is not None:
            more_usd = request.cost_usd - (seen.cost_usd or 0)
            is_rounding = seen.calls and not invocation.has_unpriced and more_usd < ROUNDING_USD
            charge.usage, charge.cost_usd = unseen, 0 if is_rounding else max(0, more_usd)
        elif invocation.has_unpriced:
            charge.usage, charge.cost_usd = unseen, None
        elif unseen:
            charge.bill(request.model or "", unseen, spec.prices, spec.app.provider)
        elif not self._is_seen and self._role == "app":
            charge.cost_usd = None
            self._unseen_requests += 1
        charge.lost = charge.cost_usd is None or any(it.charge.lost for it in invocation.calls)

    def _check(self, seen: Tally, charge: Charge) -> None:
        if not self._ledger.caps_money:
            return
        total_usd = (seen.cost_usd or 0) + (charge.cost_usd or 0)
        if self._bound_usd:
            if total_usd > self._bound_usd + ROUNDING_USD:
                self._refusal = passed_the_bound(total_usd)
                raise self._refusal
        elif charge.cost_usd:
            raise self._refuse(f"reported ${charge.cost_usd:.4g} more than was seen. ")
        elif charge.cost_usd is None and (charge.usage or not seen.calls):
            raise self._refuse("gave no cost, and its calls were not seen. ")
        elif self._role == "user" or self._is_seen:
            self._is_open = True
        elif not self._is_open:
            self._context.warnings.log_once(
                "No model call of the app has been seen, so its requests go one at a time under "
                "budget_usd. Set app.max_call_usd to run them together."
            )

    def _refuse(self, what: str) -> InputError:
        self._refusal = unbounded(
            self._context.eval_file, f"the {self._role} {what}", self._setting
        )
        return self._refusal


def _beyond(reported: Usage | None, seen: Usage | None) -> Usage | None:
    if not (reported and seen):
        return reported
    more = Usage(
        input_tokens=max(0, reported.all_input_tokens - seen.all_input_tokens),
        output_tokens=max(0, reported.output_tokens - seen.output_tokens),
    )
    return more if more != Usage() else None


def unbounded(eval_file: EvalFile, why: str, setting: str = "app.max_call_usd") -> InputError:
    return InputError(
        f"{eval_file.path}: budget_usd: {why}The cap cannot hold for calls that do not pass the "
        f"gateway. Set {setting} to the most that one request can cost, or use budget_calls."
    )


def require_a_bound(eval_file: EvalFile) -> None:
    """Refuses a dollar cap on an app whose calls are known to be out of sight."""
    app = eval_file.spec.app
    reasons = {
        "is an endpoint": app.url,
        "runs with isolation: none": app.isolation == "none",
        "has gateway: false": not app.gateway,
        f"calls {app.provider}": app.provider in ("bedrock", "vertex"),
    }
    why = next((reason for reason, applies in reasons.items() if applies), None)
    if why and app.is_users_own and eval_file.spec.budget_usd and not app.max_call_usd:
        raise unbounded(eval_file, f"the app {why}. ")
