"""Sellers and list prices. Only this module knows genai-prices, whose snapshot is not a stable interface."""

import re
from collections.abc import Mapping
from datetime import datetime
from decimal import Decimal
from functools import cache, lru_cache

from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelInfo, TieredPrices
from msgspec import Struct

ANY_LENGTH = -1
MEDIA = ("input_audio", "cache_audio_read", "output_audio", "output_image")  # tokens that have rates of their own

_ONE_HOST = re.compile(r"https://((?:[\w-]+\\\.)+\w+)(?:\(\?:/\|\$\))?")


class Prices(Struct, frozen=True):
    """USD per million tokens, and per search, for prompts longer than `above`."""

    above: int
    input: float | None
    output: float | None
    read: float | None
    write: float | None
    write_1h: float | None
    web_search: float = 0.0
    file_search: float = 0.0
    media: dict[str, float] = {}


def sellers_by_host() -> dict[str, str]:
    """Those whose whole API is one host."""
    matches = ((_ONE_HOST.fullmatch(it.api_pattern), it.id) for it in reversed(get_snapshot().providers))
    return {match[1].replace("\\", ""): seller for match, seller in matches if match}


def seller_at(url: str) -> str | None:
    return next((it.id for it in get_snapshot().providers if re.match(it.api_pattern, url)), None)


@cache
def has_list(seller: str) -> bool:
    return any(it.id == seller for it in get_snapshot().providers)


def listed_prices(price_list: str | None, model: str, when: datetime, modifiers: Mapping[str, str]) -> list[Prices]:
    """The longest prompts first. Empty for a model that is not listed."""
    listed = _find(price_list, model)
    if listed is None:
        return []
    prices = listed.get_prices(when, dict(modifiers))
    per_token = (
        prices.input_mtok,
        prices.output_mtok,
        prices.cache_read_mtok,
        prices.cache_write_mtok,
        prices.cache_write_1h_mtok,
    )
    starts = {tier.start for price in per_token if isinstance(price, TieredPrices) for tier in price.tiers}
    web, file = (
        (_at(it, ANY_LENGTH) or 0) / 1000 for it in (prices.web_searches_kcount, prices.storage_searches_kcount)
    )
    tiers = []
    for start in sorted({ANY_LENGTH, *starts}, reverse=True):
        base, output, read, write, write_1h = (_at(price, start) for price in per_token)
        media = {name: rate for name in MEDIA if (rate := _at(getattr(prices, f"{name}_mtok"), start)) is not None}
        tiers.append(Prices(start, base, output, read, write, write_1h, web, file, media))
    return tiers


@lru_cache(maxsize=1024)
def _find(price_list: str | None, model: str) -> ModelInfo | None:
    try:
        return get_snapshot().find_provider_model(model, None, price_list, None)[1]
    except LookupError:
        return None


def _at(price: Decimal | TieredPrices | None, start: int) -> float | None:
    if isinstance(price, TieredPrices):
        price = next((tier.price for tier in reversed(price.tiers) if tier.start <= start), price.base)
    return None if price is None else float(price)
