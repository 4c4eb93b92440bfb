"""The models of one step, all metered by one ledger."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from evalclimb.errors import InputError
from evalclimb.models.claude import Claude, open_client
from evalclimb.models.ledger import Ledger, off_the_clock
from evalclimb.models.model import Model, Prompt, Reply, Usage
from evalclimb.models.prices import cost_usd, worst_usd
from evalclimb.models.sdk.client import SdkClient
from evalclimb.models.spend import Role
from evalclimb.project import Project, RunRef
from evalclimb.spec.section import LOCAL_PREFIX, ModelSpec
from evalclimb.store.recorder import flushing


@asynccontextmanager
async def open_models(ref: RunRef) -> AsyncIterator["Models"]:
    """Open one at a time for a run: each reads what is left of the budget when it opens."""
    ledger = Ledger(ref)
    async with flushing(ledger.flush), AsyncExitStack() as clients:
        yield Models(ref.project, ledger, clients)


def require_price(project: Project, spec: ModelSpec) -> None:
    priced = cost_usd(spec.model, Usage(), project.spec.prices, spec.provider) is not None
    if project.spec.budget_usd and not priced:
        raise InputError(
            f"{project.path}: budget_usd: the price of {spec.model!r} is unknown, so the cap "
            f"cannot hold. Add `prices: {{{spec.model}: {{input: 1, output: 5}}}}` with its "
            "dollars per million tokens, or use budget_calls."
        )


class Models:
    def __init__(self, project: Project, ledger: Ledger, closing: AsyncExitStack) -> None:
        self.ledger = ledger
        self._project = project
        self._closing = closing
        self._clients: dict[tuple[str, str | None], SdkClient] = {}

    def get(self, spec: ModelSpec, role: Role) -> Model:
        if not spec.is_local:
            return self.claude(spec, role)
        from evalclimb.models.local.model import open_local  # slow to import, and an extra

        model = open_local(spec.model.removeprefix(LOCAL_PREFIX), self._project.root)
        return _MeteredLocal(model, spec.model, role, self._project, self.ledger)

    def claude(self, spec: ModelSpec, role: Role) -> Claude:
        address = (spec.provider, spec.base_url)
        require_price(self._project, spec)
        if address not in self._clients:
            with off_the_clock():
                self._clients[address] = open_client(spec, self._project)
            self._closing.push_async_callback(self._clients[address].aclose)
        return Claude(self._clients[address], spec, role, self._project, self.ledger)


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
        return worst_usd(self.name, prompt.model_dump(), self.project.spec.prices)
