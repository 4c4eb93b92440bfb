"""The providers that an eval file may name, each as one row."""

import os
from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

from evalclimb.engine.context.credentials import Credentials
from evalclimb.ground.base.errors import InputError
from evalclimb.ground.spec.app import AppSpec
from evalclimb.ground.spec.evalfile import EvalSpec
from evalclimb.ground.spec.section import ModelAccess, ProviderName

if TYPE_CHECKING:
    from evalclimb.engine.models.connection import Connection


class Provider(NamedTuple):
    connection: str
    """Its API's class in this package. An SDK takes seconds to import, so only on first use."""
    price_list: str
    """Its name in genai-prices."""
    needs: str | None = None
    """A module that its extra installs. The extra has the provider's name."""
    variables: str | None = None
    """What the names of the variables for its key and its address begin with."""
    has_batches: bool = False


PROVIDERS: dict[ProviderName, Provider] = {
    "anthropic": Provider("messages.Messages", "anthropic", None, "ANTHROPIC", has_batches=True),
    "bedrock": Provider("messages.Messages", "aws", "botocore"),
    "vertex": Provider("messages.Messages", "google", "google.auth"),
    "openai": Provider("chat_completions.ChatCompletions", "openai", "openai", "OPENAI"),
}


def connect(model: ModelAccess, spec: EvalSpec, credentials: Sequence[Credentials]) -> "Connection":
    """Opens the provider's client, with a key that belongs to that provider and no other."""
    provider = PROVIDERS[model.provider]
    try:
        if provider.needs:
            import_module(provider.needs)
    except ModuleNotFoundError:
        raise InputError(
            f"provider: {model.provider} needs {provider.needs}. In evalclimb's folder, run: "
            f"pip install '.[{model.provider}]'"
        ) from None
    module, _, name = provider.connection.partition(".")
    api = getattr(import_module(f"{__package__}.{module}"), name)
    key, base_url = _key_and_address(credentials, model.provider, model.base_url)
    connection: Connection = api(model.provider, key, base_url, spec.faults.silence_s)
    if block := _block(credentials, model.provider, model.base_url):
        connection.key = f"the key in the block {block.block!r}"
    elif provider.variables:
        connection.key = f"the key in {provider.variables}_API_KEY"
    return connection


def sdk_variables(app: AppSpec, credentials: Sequence[Credentials]) -> dict[str, str]:
    """Returns the variables with which a user's own code reaches the eval's providers."""
    variables: dict[str, str] = {}
    for name, provider in PROVIDERS.items():
        if not (prefix := provider.variables):
            continue
        is_apps = name == app.provider
        if is_apps:
            variables |= {k: v for k, v in os.environ.items() if k.startswith(f"{prefix}_")}
        key, base_url = _key_and_address(credentials, name, app.base_url if is_apps else None)
        given = {f"{prefix}_API_KEY": key, f"{prefix}_BASE_URL": base_url}
        variables |= {variable: value for variable, value in given.items() if value}
    return variables


def _key_and_address(
    credentials: Sequence[Credentials], provider: ProviderName, base_url: str | None
) -> tuple[str | None, str | None]:
    if block := _block(credentials, provider, base_url):
        return block.api_key.get_secret_value(), base_url or block.base_url
    return None, base_url


def _block(
    credentials: Sequence[Credentials], provider: ProviderName, base_url: str | None
) -> Credentials | None:
    """A block's key serves its own provider alone, and its own address if it names one."""
    blocks = [it for it in credentials if it.provider == provider]
    exact = [it for it in blocks if (it.base_url or "").rstrip("/") == (base_url or "").rstrip("/")]
    return next(iter(exact or [it for it in blocks if not (it.base_url and base_url)]), None)
