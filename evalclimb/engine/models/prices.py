"""What a call costs, by genai-prices' copy of the list prices. An unknown price is None."""

import os
from collections.abc import Mapping
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple, Self

import genai_prices
from genai_prices.types import ModelPrice, PriceCalculation

from evalclimb.engine.models.model import Usage
from evalclimb.engine.models.names import identify, names_differ
from evalclimb.engine.models.providers import PROVIDERS
from evalclimb.engine.models.request_size import most_input_tokens
from evalclimb.ground.spec.evalfile import Price
from evalclimb.ground.spec.section import LOCAL_PREFIX, ModelSpec, ProviderName

CACHE_WRITE_FACTOR, HOUR_CACHE_WRITE_FACTOR = 1.25, 2
REGIONAL_FACTOR, FIRST_DEARER_IN_A_REGION = 1.1, (4, 5)
LARGEST_CONTEXT = 1_000_000


class Tier(NamedTuple):
    """How a call is served, where that changes its list price. The names are the APIs' own."""

    service_tier: str | None = None
    speed: str | None = None
    inference_geo: str | None = None

    @classmethod
    def of(cls, *sources: Mapping[str, Any]) -> Self:
        """Reads a request, and perhaps then its answer. The last to name a field counts."""
        named = {key: str(it[key]) for it in sources for key in cls._fields if it.get(key)}
        return cls(**named)


STANDARD = Tier()


def cost_usd(
    model: str,
    usage: Usage,
    overrides: dict[str, Price],
    provider: ProviderName = "anthropic",
    tier: Tier = STANDARD,
) -> float | None:
    """A price in `overrides` is what the user pays, so no tier or region changes it."""
    if model in overrides:
        return _cost(model, usage, overrides[model], provider, STANDARD)
    if model.startswith(LOCAL_PREFIX):
        return 0.0
    listed = _cost(model, usage, None, provider, tier)
    is_regional = tier.inference_geo == "us" or (
        provider == "vertex"
        and os.environ.get("CLOUD_ML_REGION", "global") != "global"
        and (identify(model).version or FIRST_DEARER_IN_A_REGION) >= FIRST_DEARER_IN_A_REGION
    )
    return listed * REGIONAL_FACTOR if listed and is_regional else listed


def is_priced(spec: ModelSpec, overrides: dict[str, Price]) -> bool:
    return cost_usd(spec.model, Usage(), overrides, spec.provider) is not None


def billed_model(
    asked: str, served: str, overrides: dict[str, Price], provider: ProviderName
) -> str:
    """An alias or a deployment's name is priced as the model that answered."""
    if asked in overrides or cost_usd(served, Usage(), overrides, provider) is None:
        return asked
    is_listed = _published(asked, provider) is not None
    return asked if is_listed and not names_differ(asked, served) else served


def at_steady_state(usage: Usage) -> Usage:
    """Returns a call's usage had its shared prefix been in the cache, as under steady traffic.

    If it was there, then what the call wrote is its own, and every call pays for as much.
    """
    if usage.cache_read_tokens or not usage.cache_write_tokens:
        return usage
    warm = {"cache_read_tokens": usage.cache_write_tokens, "cache_write_tokens": 0}
    return usage.model_copy(update=warm)


def hour_cache_usd(
    model: str, tokens: int, overrides: dict[str, Price], provider: ProviderName
) -> float:
    """Returns what it costs to cache these tokens for an hour, beyond the usual write."""
    usual = cost_usd(model, Usage(cache_write_tokens=tokens), overrides, provider) or 0
    return usual * (HOUR_CACHE_WRITE_FACTOR / CACHE_WRITE_FACTOR - 1)


def search_usd(model: str, provider: ProviderName) -> float:
    listed = _published(model, provider)
    return float(getattr(listed and listed.model_price, "web_searches_kcount", None) or 0) / 1000


def worst_usd(
    model: str,
    request: dict[str, Any],
    max_tokens: int,
    overrides: dict[str, Price],
    provider: ProviderName = "anthropic",
    earlier_tokens: float = 0,
) -> float:
    """No input is dearer than a cache write, and none is longer than the model's context."""
    listed = _published(model, provider)
    context = (listed and listed.model.context_window) or LARGEST_CONTEXT
    tokens = min(most_input_tokens(model, request) + earlier_tokens, context)
    usage = Usage(cache_write_tokens=int(tokens), output_tokens=max_tokens)
    return cost_usd(model, usage, overrides, provider, Tier.of(request)) or 0


@lru_cache(maxsize=4096)
def _cost(
    model: str, usage: Usage, override: Price | None, provider: ProviderName, tier: Tier
) -> float | None:
    listed = None if override else _published(model, provider, tier)
    price = _from_table(override) if override else listed.model_price if listed else None
    if price is None:
        return None
    counted = genai_prices.Usage(
        # Unlike the Messages API, genai-prices counts cached tokens as input.
        input_tokens=usage.all_input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
    )
    return float(price.calc_price(counted)["total_price"])


@lru_cache
def _published(
    model: str, provider: ProviderName, tier: Tier = STANDARD
) -> PriceCalculation | None:
    # A user's own app, or a gateway, may give Bedrock's id with no word of Bedrock.
    price_list = PROVIDERS["bedrock" if "anthropic.claude" in model else provider].price_list
    try:
        nothing = genai_prices.Usage(input_tokens=0)
        context = {key: value for key, value in tier._asdict().items() if value}
        return genai_prices.calc_price(
            nothing, model, provider_id=price_list, price_context=context
        )
    except LookupError:
        return None


def _from_table(price: Price) -> ModelPrice:
    read = price.input if price.cache_read is None else price.cache_read
    write = price.input * CACHE_WRITE_FACTOR if price.cache_write is None else price.cache_write
    return ModelPrice(
        input_mtok=Decimal(str(price.input)),
        output_mtok=Decimal(str(price.output)),
        cache_read_mtok=Decimal(str(read)),
        cache_write_mtok=Decimal(str(write)),
    )
