"""What a call costs. An unknown price is None, never 0."""

import json
from decimal import Decimal
from functools import lru_cache
from typing import Any

import genai_prices
from genai_prices.types import ModelPrice

from evalclimb.models.model import Usage
from evalclimb.spec.evalfile import Price
from evalclimb.spec.section import LOCAL_PREFIX

CACHE_WRITE_FACTOR = 1.25
HIDDEN_TOKENS = 1000  # the API adds its own instructions for tools and structured output
_PROVIDER_IDS = {"anthropic": "anthropic", "bedrock": "aws", "vertex": "google"}

# List prices of models that genai-prices lacks. Cache reads count in full, which errs high.
_NEWER = {
    "claude-sonnet-5-6": Price(input=2, output=10),
    "claude-opus-5-6": Price(input=4, output=20),
}


def cost_usd(
    model: str, usage: Usage, overrides: dict[str, Price], provider: str = "anthropic"
) -> float | None:
    if model.startswith(LOCAL_PREFIX) and model not in overrides:
        return 0.0
    return _cost(model, usage, overrides.get(model), provider)


def worst_usd(
    model: str, request: dict[str, Any], overrides: dict[str, Price], provider: str = "anthropic"
) -> float:
    """No token is shorter than a byte, and no input is dearer than a cache write."""
    size = len(json.dumps(request, ensure_ascii=False).encode(errors="replace"))
    usage = Usage(cache_write_tokens=size + HIDDEN_TOKENS, output_tokens=request["max_tokens"])
    return cost_usd(model, usage, overrides, provider) or 0


@lru_cache(maxsize=4096)
def _cost(model: str, usage: Usage, override: Price | None, provider: str) -> float | None:
    price = _from_table(override) if override else _published(model, provider)
    if price is None:
        return None
    counted = genai_prices.Usage(
        # Unlike the Messages API, genai-prices counts cached tokens as input.
        input_tokens=usage.input_tokens + usage.cache_read_tokens + usage.cache_write_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
    )
    return float(price.calc_price(counted)["total_price"])


@lru_cache
def _published(model: str, provider: str) -> ModelPrice | None:
    try:
        nothing = genai_prices.Usage(input_tokens=0)
        provider_id = _PROVIDER_IDS[provider]
        return genai_prices.calc_price(nothing, model, provider_id=provider_id).model_price
    except LookupError:
        return _from_table(_NEWER[model]) if model in _NEWER else None


def _from_table(price: Price) -> ModelPrice:
    read = price.input if price.cache_read is None else price.cache_read
    write = price.input * CACHE_WRITE_FACTOR if price.cache_write is None else price.cache_write
    return ModelPrice(
        input_mtok=Decimal(str(price.input)),
        output_mtok=Decimal(str(price.output)),
        cache_read_mtok=Decimal(str(read)),
        cache_write_mtok=Decimal(str(write)),
    )
