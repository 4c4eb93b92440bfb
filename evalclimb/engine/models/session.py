"""The models of one step, all metered by one ledger."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Protocol

from evalclimb.engine.context.run_context import RunContext
from evalclimb.engine.models.batches import BatchQueue
from evalclimb.engine.models.hosted import HostedModel
from evalclimb.engine.models.ledger import Ledger, unknown_price
from evalclimb.engine.models.meter import Meter
from evalclimb.engine.models.model import Model, Prompt, Reply
from evalclimb.engine.models.names import ANSWER_TOKENS, is_told_to_think
from evalclimb.engine.models.prices import cost_usd, is_priced, worst_usd
from evalclimb.engine.models.providers import connect
from evalclimb.engine.models.spend import Role
from evalclimb.ground.base.conversation import Message
from evalclimb.ground.base.errors import InputError
from evalclimb.ground.base.frozen import Frozen
from evalclimb.ground.base.thinking import after_thinking
from evalclimb.ground.spec.evalfile import EvalFile, Price
from evalclimb.ground.spec.section import LOCAL_PREFIX, ModelSpec
from evalclimb.ground.store.recorder import flushing

if TYPE_CHECKING:
    from evalclimb.engine.models.connection import Connection
    from evalclimb.engine.models.gateway.server import Gateway

PROBE_TOKENS = 1024
STRUCTURED_ROLES = ("judge", "proposer")


class MeteredModel(Protocol):
    async def complete(self, prompt: Prompt, meter: Meter | None = None) -> Reply:
        """Makes one call as `Model` does. It counts for the run, and for a trial's `meter`."""
        ...


class Ready(Frozen):
    ready: bool


@asynccontextmanager
async def open_models(
    context: RunContext, batches: BatchQueue | None = None
) -> AsyncIterator["Models"]:
    """Open one at a time for a run: each reads what is left of the budget when it opens."""
    ledger = Ledger(context)
    async with flushing(ledger.flush), AsyncExitStack() as clients:
        yield Models(context, ledger, clients, batches)


def require_price(eval_file: EvalFile, spec: ModelSpec) -> None:
    if eval_file.spec.budget_usd and not is_priced(spec, eval_file.spec.prices):
        raise unknown_price(eval_file, spec.model)


class Models:
    def __init__(
        self,
        context: RunContext,
        ledger: Ledger,
        closing: AsyncExitStack,
        batches: BatchQueue | None,
    ) -> None:
        self.ledger = ledger
        self._context, self._closing, self._batches = context, closing, batches
        self._connections: dict[tuple[str, str | None], Connection] = {}
        self._opened: dict[tuple[ModelSpec, Role], MeteredModel] = {}
        self._gateway: Gateway | None = None
        self._opening = asyncio.Lock()

    def get(self, spec: ModelSpec, role: Role) -> MeteredModel:
        """Returns a model whose calls are metered under `role`. Opening one may take seconds."""
        if (spec, role) not in self._opened:
            self._opened[spec, role] = self._open(spec, role)
        return self._opened[spec, role]

    async def gateway(self) -> "Gateway":
        """Returns the proxy through which a user's code calls models. It starts on first use."""
        async with self._opening:
            if self._gateway is None:
                from evalclimb.engine.models.gateway.server import open_gateway  # slow to import

                opening = open_gateway(self._context.spec.faults.silence_s)
                self._gateway = await self._closing.enter_async_context(opening)
        return self._gateway

    async def probe(self, spec: ModelSpec, role: Role) -> Reply:
        """Makes one small call, in a session of its own. Structured roles are asked for `Ready`."""
        schema = Ready.model_json_schema() if role in STRUCTURED_ROLES else None
        asked = Message(role="user", text="This is a test of the connection. Say if you are ready.")
        limit = None if is_told_to_think(spec) and not spec.is_local else PROBE_TOKENS
        prompt = Prompt(messages=(asked,), json_schema=schema, max_tokens=limit)
        self.ledger.probing = True
        return await self.get(spec, role).complete(prompt)

    def _open(self, spec: ModelSpec, role: Role) -> MeteredModel:
        if spec.is_local:
            from evalclimb.engine.models.local.model import (
                open_local,  # slow to import, and an extra
            )

            model = open_local(spec.model.removeprefix(LOCAL_PREFIX), self._context.eval_file.root)
            return _MeteredLocal(model, spec.model, role, self._context.spec.prices, self.ledger)
        require_price(self._context.eval_file, spec)
        if (address := (spec.provider, spec.base_url)) not in self._connections:
            self._connections[address] = connect(
                spec, self._context.spec, self._context.credentials
            )
            self._closing.push_async_callback(self._connections[address].aclose)
        connection = self._connections[address]
        return HostedModel(connection, spec, role, self._context, self.ledger, self._batches)


@dataclass(frozen=True)
class _MeteredLocal:
    model: Model
    name: str
    role: Role
    prices: dict[str, Price]
    ledger: Ledger

    async def complete(self, prompt: Prompt, meter: Meter | None = None) -> Reply:
        if prompt.attachments:
            raise InputError(
                f"The {self.role} is {self.name}, and a local model cannot see the images and PDFs "
                "that these cases have. Name a model with vision, such as one behind `base_url`."
            )
        bound = partial(self._bound, prompt)
        async with self.ledger.charge(self.role, self.name, bound, meter or Meter()) as charge:
            reply = await self.model.complete(prompt)
            charge.usage = reply.usage
            charge.cost_usd = cost_usd(self.name, reply.usage, self.prices)
        text = after_thinking(reply.text, prompt.system if self.role == "app" else "")
        known = {"text": text, "cost_usd": charge.cost_usd, "served_model": self.name}
        return reply.model_copy(update=known)

    def _bound(self, prompt: Prompt) -> float:
        max_tokens = prompt.max_tokens or ANSWER_TOKENS
        return worst_usd(self.name, prompt.model_dump(), max_tokens, self.prices)
