"""Prices a row: genai-prices is the table, the user's overrides come first, and we fill its known gaps."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import Decimal
from fnmatch import fnmatchcase
from functools import lru_cache

from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelInfo, ModelPrice, TieredPrices
from msgspec import Struct

from classifier.tables import providers
from classifier.vocabulary import EXPECTED
from ledger.config import Price
from ledger.rates import Rates
from ledger.row import Pass, Row

_PRICE_PERIOD = 900  # seconds; prices change on a date, or on a quarter of an hour at the finest
_REGIONAL_PREMIUM = 1.1
_HAS_REGIONAL_PRICE = re.compile(r"claude-\w+-(4[-.][5-9]\b|[5-9])")
_UNLISTED_TIERS = {"batch": 0.5, "flex": 0.5, "priority": 0, "fast": 0, "ultrafast": 0}  # 0: we cannot know
_DECORATION = re.compile(r"^arn:.*/|^models/|^publishers/.*/|\[\w+\]$")


class _Tariff(Struct, frozen=True):
    source: str
    tiers: list[tuple[int, Rates]]  # the longest prompts first

    def rates(self, of: Pass) -> Rates:
        return next(rates for above, rates in self.tiers if of.uncached + of.read + of.write > above)


class Pricer:
    def __init__(self, overrides: Mapping[str, Price]) -> None:
        self._overrides = overrides
        self._tariff = lru_cache(maxsize=1024)(self._find_tariff)

    def price(self, row: Row) -> None:
        """Sets the row's cost, rates and waste from its other columns."""
        if row.uncached_tokens is None:
            return
        passes = row.passes or [_only_pass(row)]
        period = int(row.started // _PRICE_PERIOD)
        tariffs = [self._tariff(row.provider, it.model or row.model, row.price_context, period) for it in passes]
        all_rates = [tariff.rates(it) if tariff else None for tariff, it in zip(tariffs, passes, strict=True)]
        if row.cost_source != "provider":
            row.cost_usd = _cost(row, passes, all_rates)
            row.cost_source = tariffs[0].source if tariffs[0] and row.cost_usd is not None else None
        rates = all_rates[0]
        row.input_rate, row.read_rate, row.write_rate, row.write_1h_rate = (
            (rates.input, rates.read, rates.write, rates.write_1h) if rates else (None, None, None, None)
        )
        if row.miss_cause:
            row.wasted_usd = 0.0 if row.miss_cause in EXPECTED else _waste(row, rates) if rates else None

    def _find_tariff(self, provider: str, model: str | None, context: str | None, period: int) -> _Tariff | None:
        if model is None:
            return None
        plain = _DECORATION.sub("", model)
        for pattern, price in self._overrides.items():
            if pattern == model or fnmatchcase(plain, pattern):
                rates = _complete(
                    plain,
                    price.input,
                    price.output,
                    price.cache_read,
                    price.cache_write,
                    price.cache_write_1h,
                )
                return _Tariff("override", [(-1, rates)])
        listed = _listed(provider, plain)
        if listed is None:
            return None
        modifiers = dict(pair.partition("=")[::2] for pair in (context or "").split(",") if pair)
        when = datetime.fromtimestamp(period * _PRICE_PERIOD, UTC)
        if provider == "deepseek" and when.weekday() >= 5:
            when = when.replace(hour=12)  # its peak hours are on weekdays only
        prices, factor = listed.get_prices(when, modifiers), 1.0
        tier = modifiers.get("processing") or modifiers.get("service_tier")
        if tier in _UNLISTED_TIERS and prices == listed.get_prices(when):  # the table is silent on this tier
            factor = _UNLISTED_TIERS[tier]
        if "geo" in modifiers and _HAS_REGIONAL_PRICE.search(plain):
            factor *= _REGIONAL_PREMIUM
        return _from_list(plain, prices, factor) if factor else None


@lru_cache(maxsize=1024)
def _listed(provider: str, model: str) -> ModelInfo | None:
    price_list = next((it.price_list or it.name for it in providers() if it.name == provider), None)
    try:
        return get_snapshot().find_provider_model(model, None, price_list, None)[1]
    except LookupError:
        return None


def _from_list(model: str, prices: ModelPrice, factor: float) -> _Tariff:
    fields = (
        prices.input_mtok,
        prices.output_mtok,
        prices.cache_read_mtok,
        prices.cache_write_mtok,
        prices.cache_write_1h_mtok,
    )
    starts = {tier.start for field in fields if isinstance(field, TieredPrices) for tier in field.tiers}
    searches = [(_at(it, -1) or 0) / 1000 for it in (prices.web_searches_kcount, prices.storage_searches_kcount)]
    tiers = []
    for start in sorted({-1, *starts}, reverse=True):
        base, output, read, write, write_1h = (
            None if (rate := _at(it, start)) is None else rate * factor for it in fields
        )
        tiers.append((start, _complete(model, base or 0, output or 0, read, write, write_1h, *searches)))
    return _Tariff("list", tiers)


def _at(price: Decimal | TieredPrices | None, start: int) -> float | None:
    if isinstance(price, TieredPrices):
        price = next((tier.price for tier in reversed(price.tiers) if tier.start <= start), price.base)
    return None if price is None else float(price)


def _complete(
    model: str,
    base: float,
    output: float,
    read: float | None,
    write: float | None,
    write_1h: float | None,
    *searches: float,
) -> Rates:
    """A rate that is not given is the input rate, except that Claude's writes have fixed multiples."""
    if "claude" in model:
        write, write_1h = 1.25 * base if write is None else write, 2 * base if write_1h is None else write_1h
    return Rates(base, base if read is None else read, base if write is None else write, write_1h, output, *searches)


def _only_pass(row: Row) -> Pass:
    counts = (
        row.uncached_tokens,
        row.cache_read_tokens,
        row.cache_write_tokens,
        row.cache_write_1h_tokens,
        row.output_tokens,
    )
    return Pass(None, *[count or 0 for count in counts])


def _cost(row: Row, passes: list[Pass], all_rates: list[Rates | None]) -> float | None:
    total = 0.0
    for index, (it, rates) in enumerate(zip(passes, all_rates, strict=True)):
        if rates is None:
            return None
        total += rates.fresh_cost(it.uncached, it.write, it.write_1h, row.cache_write_12h_tokens or 0)
        total += (it.read * rates.read + it.output * rates.output) / 1e6
        if index == 0:
            total += (row.web_searches or 0) * rates.web_search + (row.file_searches or 0) * rates.file_search
    return total


def _waste(row: Row, rates: Rates) -> float:
    """The lost tokens come straight after those that were read: long writes first, then short, then none."""
    lost = row.lost_tokens or 0
    write = min(lost, row.cache_write_tokens or 0)
    write_12h = min(write, row.cache_write_12h_tokens or 0)
    write_1h = min(write - write_12h, row.cache_write_1h_tokens or 0)
    return rates.fresh_cost(lost - write, write, write_1h, write_12h) - lost * rates.read / 1e6
