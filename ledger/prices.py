"""Prices a row: the user's own prices come first, then the list, whose known gaps we fill."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from functools import lru_cache

from msgspec import Struct

from classifier.tables import providers
from classifier.vocabulary import EXPECTED, NOT_VERIFIED
from ledger.config import Price
from ledger.price_list import ANY_LENGTH, Prices, listed_prices
from ledger.rates import MILLION, Rates
from ledger.row import Pass, Row

_PRICE_PERIOD = 900  # seconds; prices change on a date, or on a quarter of an hour at the finest
_REGIONAL_PREMIUM = 1.1
_HAS_REGIONAL_PRICE = re.compile(r"claude-\w+-(4[-.][5-9]\b|[5-9])")
_UNLISTED_TIERS = {"batch": 0.5, "flex": 0.5, "priority": 0, "fast": 0, "ultrafast": 0}  # 0: we cannot know
_DECORATION = re.compile(r"^arn:.*/|^models/|^publishers/.*/|\[\w+\]$")
_CLAUDE_WRITE, _CLAUDE_WRITE_1H = 1.25, 2  # times the input price


class _Tariff(Struct, frozen=True):
    """For prompts longer than `above`."""

    above: int
    source: str
    rates: Rates[float]
    has_1h: bool
    output: float
    web_search: float
    file_search: float


class Pricer:
    def __init__(self, overrides: Mapping[str, Price]) -> None:
        self._overrides = overrides
        self._tariffs = lru_cache(maxsize=1024)(self._find_tariffs)

    def price(self, row: Row) -> None:
        """Sets the row's cost, rates and waste from its other columns."""
        if row.uncached_tokens is None:
            return
        passes = row.passes or [_only_pass(row)]
        tariffs = [self._tariff(row, it) for it in passes]
        first = tariffs[0]
        if row.cost_source != "provider":
            row.cost_usd = _cost(row, passes, tariffs)
            row.cost_source = first.source if first and row.cost_usd is not None else None
        row.input_rate = row.read_rate = row.write_rate = row.write_1h_rate = None
        if first:
            row.input_rate, row.read_rate, row.write_rate = first.rates.input, first.rates.read, first.rates.write
            row.write_1h_rate = first.rates.write_1h if first.has_1h else None
        if row.miss_sort == NOT_VERIFIED:
            row.wasted_usd = None
        elif row.miss_cause in (*EXPECTED, "below_minimum"):
            row.wasted_usd = 0.0
        elif row.miss_cause:
            row.wasted_usd = _waste(row, first.rates) if first else None

    def _tariff(self, row: Row, of: Pass) -> _Tariff | None:
        period = int(row.started // _PRICE_PERIOD)
        tariffs = self._tariffs(row.provider, of.model or row.model, row.price_context, period)
        return next((it for it in tariffs if of.uncached + of.read + of.write > it.above), None)

    def _find_tariffs(self, provider: str, model: str | None, context: str | None, period: int) -> list[_Tariff]:
        if model is None:
            return []
        plain = _DECORATION.sub("", model)
        for pattern, own in self._overrides.items():
            if pattern == model or fnmatchcase(plain, pattern):
                prices = Prices(ANY_LENGTH, own.input, own.output, own.cache_read, own.cache_write, own.cache_write_1h)
                return [_tariff_of(plain, prices, "override", 1)]
        price_list = next((it.price_list or it.name for it in providers() if it.name == provider), None)
        modifiers = dict(pair.partition("=")[::2] for pair in (context or "").split(",") if pair)
        when = datetime.fromtimestamp(period * _PRICE_PERIOD, UTC)
        if provider == "deepseek" and when.weekday() >= 5:
            when = when.replace(hour=12)  # its peak hours are on weekdays only
        listed, factor = listed_prices(price_list, plain, when, modifiers), 1.0
        tier = modifiers.get("processing") or modifiers.get("service_tier")
        if tier in _UNLISTED_TIERS and listed == listed_prices(price_list, plain, when, {}):  # the list is silent on it
            factor = _UNLISTED_TIERS[tier]
        if "geo" in modifiers and _HAS_REGIONAL_PRICE.search(plain):
            factor *= _REGIONAL_PREMIUM
        return [_tariff_of(plain, prices, "list", factor) for prices in listed] if factor else []


def _tariff_of(model: str, prices: Prices, source: str, factor: float) -> _Tariff:
    """A rate that is not given is the input rate, except that Claude's writes have fixed multiples."""
    base, is_claude = prices.input or 0, "claude" in model
    read = base if prices.read is None else prices.read
    write = base * (_CLAUDE_WRITE if is_claude else 1) if prices.write is None else prices.write
    write_1h = (base * _CLAUDE_WRITE_1H if is_claude else write) if prices.write_1h is None else prices.write_1h
    rates = Rates(base * factor, read * factor, write * factor, write_1h * factor)
    has_1h, output = is_claude or prices.write_1h is not None, (prices.output or 0) * factor
    return _Tariff(prices.above, source, rates, has_1h, output, prices.web_search, prices.file_search)


def _only_pass(row: Row) -> Pass:
    write, write_1h = row.cache_write_tokens or 0, row.cache_write_1h_tokens or 0
    return Pass(None, row.uncached_tokens or 0, row.cache_read_tokens or 0, write, write_1h, row.output_tokens or 0)


def _cost(row: Row, passes: list[Pass], tariffs: list[_Tariff | None]) -> float | None:
    total = 0.0
    for index, (it, tariff) in enumerate(zip(passes, tariffs, strict=True)):
        if tariff is None:
            return None
        total += tariff.rates.fresh_usd(it.uncached, it.write, it.write_1h, row.cache_write_12h_tokens or 0)
        total += tariff.rates.read_usd(it.read) + it.output * tariff.output / MILLION
        if index == 0:
            total += (row.web_searches or 0) * tariff.web_search + (row.file_searches or 0) * tariff.file_search
    return total


def _waste(row: Row, rates: Rates[float]) -> float:
    """The lost tokens come straight after those that were read: long writes first, then short, then none."""
    lost = (row.lost_tokens or 0) - (row.new_tokens or 0)
    write = min(lost, row.cache_write_tokens or 0)
    write_12h = min(write, row.cache_write_12h_tokens or 0)
    write_1h = min(write - write_12h, row.cache_write_1h_tokens or 0)
    saved = rates.fresh_usd(lost - write, write, write_1h, write_12h) - rates.read_usd(lost)
    newly_written = row.fix_write_tokens or 0
    premium = rates.write_usd(newly_written, row.share_1h) - rates.fresh_usd(newly_written, 0, 0, 0)
    return max(0, saved - premium)
