"""Prices a row: the user's own prices come first, then the list, whose known gaps we fill."""

import re
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from functools import lru_cache

from msgspec import Struct

from classifier import sellers
from classifier.tables.price_list import ANY_LENGTH, Prices, has_list, listed_prices
from classifier.vocabulary import EXPECTED, NOT_VERIFIED
from ledger.config import Price
from ledger.rates import MILLION, Rates
from ledger.row import Pass, Row

_PRICE_PERIOD = 900  # seconds; prices change on a date, or on a quarter of an hour at the finest
_REGIONAL_PREMIUM = 1.1
_HAS_REGIONAL_PRICE = re.compile(r"claude-[a-z]+-(4[-.][5-9]\b|[5-9])|gemini-[3-9]|^(gpt-|o\d)")
_GOVCLOUD, _GOVCLOUD_PREMIUM = re.compile(r"^us-gov\.anthropic\.|-v\d(:\d)?$"), 1.2
# From then on the Gemini API, but not Vertex, serves and bills Gemini 2 as a newer model.
_LAST_DAY_OF_GEMINI_2 = datetime(2026, 11, 30, tzinfo=UTC)
_UNLISTED_TIERS = {"batch": 0.5, "flex": 0.5, "priority": 0, "fast": 0, "ultrafast": 0}  # 0: we cannot know
_DECORATION = re.compile(r"^arn:.*/|^models/|^(publishers|locations)/.*/|\[\w+\]$")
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
    media_premiums: dict[str, float]  # over the rate of text


class _Listing(Struct, frozen=True):
    price_list: str | None  # None lets the model's name choose one
    model: str
    factor: float = 1.0
    is_borrowed: bool = False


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
        row.input_rate = row.read_rate = row.write_rate = row.write_1h_rate = row.fresh_rate = None
        if first:
            row.input_rate, row.read_rate, row.write_rate = first.rates.input, first.rates.read, first.rates.write
            row.write_1h_rate = first.rates.write_1h if first.has_1h else None
            row.fresh_rate = _fresh_rate(row, first.rates)
        if row.miss_sort == NOT_VERIFIED:
            row.wasted_usd = None
        elif row.miss_cause in (*EXPECTED, "below_minimum"):
            row.wasted_usd = 0.0
        elif row.miss_cause:
            row.wasted_usd = _waste(row, first.rates) if first else None

    def _tariff(self, row: Row, of: Pass) -> _Tariff | None:
        period = int(row.started // _PRICE_PERIOD)
        tariffs = self._tariffs(row.provider, row.host, of.model or row.model, row.price_context, period)
        return next((it for it in tariffs if of.uncached + of.read + of.write > it.above), None)

    def _find_tariffs(
        self, provider: str, host: str | None, model: str | None, context: str | None, period: int
    ) -> list[_Tariff]:
        plain = _DECORATION.sub("", model or "")
        for pattern, own in self._overrides.items():
            if model and (pattern == model or fnmatchcase(plain, pattern)):
                prices = Prices(ANY_LENGTH, own.input, own.output, own.cache_read, own.cache_write, own.cache_write_1h)
                return [_tariff_of(plain, prices, "override", 1)]
        if provider == sellers.LOCAL:
            return [_tariff_of(plain, Prices(ANY_LENGTH, 0, 0, 0, 0, None), "local", 1)]
        modifiers = dict(pair.partition("=")[::2] for pair in (context or "").split(",") if pair)
        when = _pricing_time(provider, plain, datetime.fromtimestamp(period * _PRICE_PERIOD, UTC))
        for listing in _listings(provider, plain) if model else ():
            if listed := listed_prices(listing.price_list, listing.model, when, modifiers):
                factor = listing.factor * _unlisted_factor(listing, listed, when, modifiers)
                source = "assumed" if listing.is_borrowed or sellers.is_guessed(provider, host) else "list"
                return [_tariff_of(plain, prices, source, factor) for prices in listed] if factor else []
        return []


def _listings(provider: str, model: str) -> Iterator[_Listing]:
    """Where to look for a price, in order. A seller that has a list never gets another's."""
    row = sellers.provider_called(provider)
    own = (row and row.price_list) or provider
    bare = model.rpartition("/")[2]
    if not has_list(own):
        maker = sellers.provider_called(sellers.maker_of(model))
        yield _Listing((maker.price_list or maker.name) if maker else None, bare if maker else model, is_borrowed=True)
        yield _Listing("openrouter", model if "/" in model else f"{provider}/{model}", is_borrowed=True)
        return
    yield _Listing(own, model)
    if provider != "openrouter" and sellers.maker_of(model) == provider:  # as a gateway spells it
        yield _Listing(own, bare)
    if "mythos-5" in model:  # it costs what Fable of the same number does
        yield _Listing(own, model.replace("mythos", "fable"))
    if model.startswith("us-gov."):
        yield _Listing("anthropic", _GOVCLOUD.sub("", model), _GOVCLOUD_PREMIUM)


def _pricing_time(provider: str, model: str, when: datetime) -> datetime:
    if provider == "deepseek" and when.weekday() >= 5:
        return when.replace(hour=12)  # its peak hours are on weekdays only
    if provider == "vertex" and model.startswith("gemini-2"):
        return min(when, _LAST_DAY_OF_GEMINI_2)
    return when


def _unlisted_factor(listing: _Listing, listed: list[Prices], when: datetime, modifiers: dict[str, str]) -> float:
    """For a tier or a region on which the list is silent."""
    factor, tier = 1.0, modifiers.get("processing") or modifiers.get("service_tier")
    if tier in _UNLISTED_TIERS and listed == listed_prices(listing.price_list, listing.model, when, {}):
        factor = _UNLISTED_TIERS[tier]
    if "geo" in modifiers and _HAS_REGIONAL_PRICE.search(listing.model):
        factor *= _REGIONAL_PREMIUM
    return factor


def _tariff_of(model: str, prices: Prices, source: str, factor: float) -> _Tariff:
    """A rate that is not given is the input rate, except that Claude's writes have fixed multiples."""
    base, is_claude = prices.input or 0, "claude" in model
    read = base if prices.read is None else prices.read
    write = base * (_CLAUDE_WRITE if is_claude else 1) if prices.write is None else prices.write
    write_1h = (base * _CLAUDE_WRITE_1H if is_claude else write) if prices.write_1h is None else prices.write_1h
    rates = Rates(base * factor, read * factor, write * factor, write_1h * factor)
    has_1h, output = is_claude or prices.write_1h is not None, (prices.output or 0) * factor
    of_text = {"input": rates.input, "cache": rates.read, "output": output}
    premiums = {name: rate * factor - of_text[name.partition("_")[0]] for name, rate in prices.media.items()}
    return _Tariff(prices.above, source, rates, has_1h, output, prices.web_search, prices.file_search, premiums)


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
            for name, tokens in (row.media_tokens or {}).items():
                total += tokens * tariff.media_premiums.get(name, 0) / MILLION
    return total


def _fresh_rate(row: Row, rates: Rates[float]) -> float:
    """The average over the tokens that the cache did not serve."""
    uncached, write = row.uncached_tokens or 0, row.cache_write_tokens or 0
    usd = rates.fresh_usd(uncached, write, row.cache_write_1h_tokens or 0, row.cache_write_12h_tokens or 0)
    return usd * MILLION / (uncached + write) if uncached + write else rates.write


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
