"""Claude, or any server that speaks the Messages API."""

import os
from functools import cache

from evalclimb.errors import TransientError
from evalclimb.models.ledger import Charge, Ledger
from evalclimb.models.model import Prompt, Reply, Usage
from evalclimb.models.prices import cost_usd, worst_usd
from evalclimb.models.sdk.client import SdkClient
from evalclimb.models.sdk.frames import ClientSettings
from evalclimb.models.spend import Role
from evalclimb.models.wire import Json, WireMessage, label_of, request_body
from evalclimb.project import Project
from evalclimb.spec.section import ModelSpec


def open_client(spec: ModelSpec, project: Project) -> SdkClient:
    access = project.access
    settings = ClientSettings(
        model=spec.model,
        provider=spec.provider,
        base_url=spec.base_url or access.base_url,
        api_key=access.api_key.get_secret_value() if access.api_key else None,
        silence_s=project.spec.faults.silence_s,
        environment=dict(os.environ),
    )
    return SdkClient(settings)


class Claude:
    def __init__(
        self, client: SdkClient, spec: ModelSpec, role: Role, project: Project, ledger: Ledger
    ) -> None:
        self.spec = spec
        self._client = client
        self._role: Role = role
        self._prices = project.spec.prices
        self._ledger = ledger

    async def complete(self, prompt: Prompt) -> Reply:
        _, reply = await self.send(request_body(self.spec, prompt))
        return reply.model_copy(update={"text": label_of(reply.text)}) if prompt.labels else reply

    async def send(self, body: Json) -> tuple[list[Json], Reply]:
        """One metered call. A tool loop needs the content blocks, to pass them back."""
        model = self.spec.model
        bound = cache(lambda: worst_usd(model, body, self._prices, self.spec.provider))
        async with self._ledger.charge(self._role, model, bound) as charge:
            answer = await self._client.call(body)
            message, charge.lost = answer.message, answer.lost
            if message:
                self._bill(message, charge)
            if answer.error:
                raise answer.error
            if not (message and message.stop_reason):
                charge.lost = True
                raise TransientError(f"The reply of {model} ended early, or was no message.")
        return message.content or [], Reply(
            text=message.text,
            stop_reason=message.stop_reason,
            served_model=message.model,
            usage=charge.usage or Usage(),
            cost_usd=charge.cost_usd,
        )

    def _bill(self, message: WireMessage, charge: Charge) -> None:
        if not message.usage:
            charge.cost_usd, charge.lost = None, True
            return
        charge.usage = Usage(
            input_tokens=message.usage.input_tokens or 0,
            output_tokens=message.usage.output_tokens or 0,
            cache_read_tokens=message.usage.cache_read_input_tokens or 0,
            cache_write_tokens=message.usage.cache_creation_input_tokens or 0,
        )
        charge.cost_usd = cost_usd(self.spec.model, charge.usage, self._prices, self.spec.provider)
