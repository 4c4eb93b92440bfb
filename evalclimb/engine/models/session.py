"""The models of one step, all metered by one ledger."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from evalclimb.engine.models.batches import BatchQueue
from evalclimb.engine.models.hosted import HostedModel
from evalclimb.engine.models.ledger import Ledger, off_the_clock
from evalclimb.engine.models.model import Model, Prompt, Reply
from evalclimb.engine.models.names import ANSWER_TOKENS, is_told_to_think
from evalclimb.engine.models.prices import cost_usd, is_priced, worst_usd
from evalclimb.engine.models.providers import connect
from evalclimb.engine.models.spend import Role
from evalclimb.ground.base.conversation import Message
from evalclimb.ground.base.errors import InputError
from evalclimb.ground.base.frozen import Frozen
from evalclimb.ground.spec.project import Project, RunRef
from evalclimb.ground.spec.section import LOCAL_PREFIX, ModelSpec
from evalclimb.ground.store.recorder import flushing

if TYPE_CHECKING:
    from evalclimb.engine.models.connection import Connection

PROBE_TOKENS = 1024
STRUCTURED_ROLES = ("judge", "proposer")


class Ready(Frozen):
    ready: bool


@asynccontextmanager
async def open_models(ref: RunRef, batches: BatchQueue | None = None) -> AsyncIterator["Models"]:
    """Open one at a time for a run: each reads what is left of the budget when it opens."""
    ledger = Ledger(ref)
    async with flushing(ledger.flush), AsyncExitStack() as clients:
        yield Models(ref, ledger, clients, batches)


def require_price(project: Project, spec: ModelSpec) -> None:
    if project.spec.budget_usd and not is_priced(spec, project.spec.prices):
        raise InputError(
            f"{project.path}: budget_usd: the price of {spec.model!r} is unknown, so the cap "
            f"cannot hold. Add `prices: {{{spec.model}: {{input: 1, output: 5}}}}` with its "
            "dollars per million tokens, or use budget_calls."
        )


class Models:
    def __init__(
        self, ref: RunRef, ledger: Ledger, closing: AsyncExitStack, batches: BatchQueue | None
    ) -> None:
        self.ledger = ledger
        self._ref, self._closing, self._batches = ref, closing, batches
        self._connections: dict[tuple[str, str | None], Connection] = {}
        self._opened: dict[tuple[ModelSpec, Role], Model] = {}

    def get(self, spec: ModelSpec, role: Role) -> Model:
        """Returns a model whose calls are metered under `role`. Opening one may take seconds."""
        if (spec, role) not in self._opened:
            with off_the_clock():
                self._opened[spec, role] = self._open(spec, role)
        return self._opened[spec, role]

    async def probe(self, spec: ModelSpec, role: Role) -> Reply:
        """Makes one small call, in a session of its own. Structured roles are asked for `Ready`."""
        schema = Ready.model_json_schema() if role in STRUCTURED_ROLES else None
        asked = Message(role="user", text="This is a test of the connection. Say if you are ready.")
        limit = None if is_told_to_think(spec) and not spec.is_local else PROBE_TOKENS
        prompt = Prompt(messages=(asked,), json_schema=schema, max_tokens=limit)
        self.ledger.probing = True
        return await self.get(spec, role).complete(prompt)

    def _open(self, spec: ModelSpec, role: Role) -> Model:
        project = self._ref.project
        if spec.is_local:
            from evalclimb.engine.models.local.model import (
                open_local,  # slow to import, and an extra
            )

            model = open_local(spec.model.removeprefix(LOCAL_PREFIX), project.root)
            return _MeteredLocal(model, spec.model, role, project, self.ledger)
        require_price(project, spec)
        if (address := (spec.provider, spec.base_url)) not in self._connections:
            self._connections[address] = connect(spec, project)
            self._closing.push_async_callback(self._connections[address].aclose)
        connection = self._connections[address]
        return HostedModel(connection, spec, role, self._ref, self.ledger, self._batches)


@dataclass(frozen=True)
class _MeteredLocal:
    model: Model
    name: str
    role: Role
    project: Project
    ledger: Ledger

    async def complete(self, prompt: Prompt) -> Reply:
        async with self.ledger.charge(self.role, self.name, lambda: self._bound(prompt)) as charge:
            reply = await self.model.complete(prompt)
            charge.usage = reply.usage
            charge.cost_usd = cost_usd(self.name, reply.usage, self.project.spec.prices)
        return reply.model_copy(update={"cost_usd": charge.cost_usd, "served_model": self.name})

    def _bound(self, prompt: Prompt) -> float:
        max_tokens = prompt.max_tokens or ANSWER_TOKENS
        return worst_usd(self.name, prompt.model_dump(), max_tokens, self.project.spec.prices)
