"""The user's own app: a Python function, a command or an HTTP endpoint."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from evalclimb.apps.app import Assignment, CrashError, Response, converse
from evalclimb.apps.contract import AppReply, read_reply, request_for
from evalclimb.apps.user_code import UserCode
from evalclimb.conversation import Message
from evalclimb.errors import CallError, CallTimeoutError, InputError
from evalclimb.models.ledger import Ledger
from evalclimb.models.prices import cost_usd
from evalclimb.project import Project
from evalclimb.variant import Variant

Send = Callable[[dict[str, Any]], Awaitable[object]]
DEAREST_CALL_MARGIN = 3


class Caller:
    """Speaks the JSON contract, and meters each call by what the app reports."""

    def __init__(self, project: Project, ledger: Ledger) -> None:
        self._spec = project.spec
        self._ledger = ledger
        self._dearest_usd: float | None = None

    async def converse(self, assignment: Assignment, send: Send) -> Response:
        return await converse(assignment, partial(self._turn, assignment.variant, send))

    async def _turn(
        self, variant: Variant, send: Send, history: tuple[Message, ...], said: str
    ) -> Response:
        async with self._ledger.charge("app", variant.model or "app", self._worst_usd) as charge:
            try:
                reply = read_reply(await send(request_for(self._spec.app, variant, history, said)))
            except CallError as error:
                known_bound = self._spec.app.max_call_usd or self._dearest_usd
                charge.lost = bool(known_bound) and isinstance(error, CrashError | CallTimeoutError)
                raise
            charge.usage, charge.cost_usd = reply.tokens, self._cost_usd(variant, reply)
            self._note_cost(charge.cost_usd)
        return reply.response

    def _cost_usd(self, variant: Variant, reply: AppReply) -> float | None:
        model = variant.model or reply.model
        if reply.cost_usd is not None or not (model and reply.tokens):
            return reply.cost_usd
        return cost_usd(model, reply.tokens, self._spec.prices, self._spec.app.provider)

    def _note_cost(self, usd: float | None) -> None:
        if usd is not None:
            self._dearest_usd = max(self._dearest_usd or 0, usd)
        elif self._ledger.caps_money:
            raise InputError(
                "budget_usd: the app's cost is unknown, so the cap cannot hold. Have it return "
                "`cost_usd`, or `usage` for a priced `model`; or use budget_calls."
            )

    def _worst_usd(self) -> float:
        if self._spec.app.max_call_usd:
            return self._spec.app.max_call_usd
        if self._dearest_usd is None:  # so the first call runs alone
            return self._ledger.most_of_usd_left
        return DEAREST_CALL_MARGIN * self._dearest_usd


class CodeApp:
    def __init__(self, project: Project, caller: Caller, code: UserCode) -> None:
        self._python, self._command = project.spec.app.python, project.spec.app.command
        self._caller = caller
        self._code = code

    async def run(self, assignment: Assignment) -> Response:
        async with self._code.session(assignment.variant, assignment.fixtures) as session:
            send = partial(session.send, self._python or self._command or ())
            response = await self._caller.converse(assignment, send)
            return response.model_copy(update={"end_state": await session.end_state()})


class HttpApp:
    def __init__(self, caller: Caller, send: Send) -> None:
        self._caller = caller
        self._send = send

    async def run(self, assignment: Assignment) -> Response:
        return await self._caller.converse(assignment, self._send)
