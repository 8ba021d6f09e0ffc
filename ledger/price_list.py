"""List prices. This is the one module that knows genai-prices, whose snapshot and types are not a stable interface."""

from collections.abc import Mapping
from datetime import datetime
from decimal import Decimal
from functools import lru_cache

from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelInfo, TieredPrices
from msgspec import Struct

ANY_LENGTH = -1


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
        tiers.append(Prices(start, base, output, read, write, write_1h, web, file))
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
