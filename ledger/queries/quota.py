"""Each rate-limit window's use, and which calls moved it.

Providers do not publish what a token weighs in a quota, so no weights are assumed. A rise is shared among
the calls since the last one in proportion to their list price. What we did not watch stays unattributed.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from ledger.queries.calls import Calls

_LOOKBACK_DAYS = 8  # a week's window, and a little more
_MAX_READINGS = 50_000
_UNWATCHED_SECONDS = 1800  # after such a silence a rise probably comes from another device
_RESET_JITTER = 600
_SHARE = re.compile(r"anthropic-ratelimit-unified-(.+)-utilization|x-(codex-.+)-used-percent")
_DURATION = re.compile(r"([\d.]+)(ms|s|m|h|d)")
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400}


class _Reading(NamedTuple):
    used: float
    resets_at: float | None
    minutes: float | None = None
    refills: bool = False  # continuously, so that its movement says little about any one call


class _Call(Struct, frozen=True):
    provider: str
    account: str | None
    session_id: str
    kind: str
    cost_usd: float
    rate_limits: dict[str, str]
    selected: bool
    seen_at: float


class Window(Struct, frozen=True):
    provider: str
    account: str | None
    window: str
    window_minutes: float | None
    used: float
    resets_at: datetime | None
    seen_at: datetime
    unattributed: float | None = None  # these three are None for a window that refills continuously
    sessions: dict[str, float] | None = None
    kinds: dict[str, float] | None = None


def windows(calls: Calls) -> list[Window]:
    until = f"started_at < '{calls.filters.until}'" if calls.filters.until else "true"
    rows = calls.rows(
        _Call,
        f"""WITH seen AS (SELECT *, coalesce({calls.condition}, false) AS selected FROM requests
                          WHERE rate_limits IS NOT NULL AND {until}),
            recent AS (
                SELECT id, provider, session_id, kind, coalesce(cost_usd, 0) AS cost_usd, rate_limits, selected,
                       epoch(started_at) + coalesce(ttfb_ms, 0) / 1000 AS seen_at
                FROM seen WHERE started_at >= (SELECT max(started_at) FROM seen WHERE selected)
                    - INTERVAL {_LOOKBACK_DAYS} DAY ORDER BY started_at DESC LIMIT {_MAX_READINGS})
            SELECT recent.*, account FROM recent LEFT JOIN prompts ON id = request_id ORDER BY seen_at""",
    )
    series: dict[tuple[str, str | None, str], list[tuple[_Call, _Reading]]] = defaultdict(list)
    for row in rows:
        for name, reading in _readings(row.rate_limits, row.seen_at):
            series[row.provider, row.account, name].append((row, reading))
    found = [_window(*key, readings) for key, readings in series.items() if any(row.selected for row, _ in readings)]
    return sorted(found, key=lambda it: (it.sessions is None, it.provider, it.account or "", it.window))


def _readings(headers: dict[str, str], now: float) -> Iterator[tuple[str, _Reading]]:
    for header, value in headers.items():
        with suppress(ValueError, KeyError, ZeroDivisionError):  # the set is open-ended, and so are the values
            if match := _SHARE.fullmatch(header):
                stem = re.sub(r"-(utilization|used-percent)$", "", header)
                resets = (headers.get(f"{stem}-{end}") for end in ("reset", "reset-at", "reset-after-seconds"))
                minutes = headers.get(f"{stem}-window-minutes")
                used = _finite(value) / (100 if match[2] else 1)
                reset = _moment(next(filter(None, resets), ""), now)
                yield match[1] or match[2], _Reading(used, reset, _finite(minutes) if minutes else None)
            elif "-remaining" in header:
                used = 1 - _finite(value) / _finite(headers[header.replace("-remaining", "-limit")])
                reset = _moment(headers.get(header.replace("-remaining", "-reset"), ""), now)
                name = re.sub(r"^(anthropic|x)-(ratelimit-)?|-?remaining-?", "", header)
                yield name, _Reading(used, reset, refills=True)


def _finite(value: str) -> float:
    if not abs(number := float(value)) < 1e11:
        raise ValueError(value)
    return number


def _moment(value: str, now: float) -> float | None:
    """Resets come as Unix seconds, as seconds from now, as `6m0s`, or in RFC 3339."""
    with suppress(ValueError):
        return seconds if (seconds := _finite(value)) > 1e9 else now + seconds
    with suppress(ValueError):
        return datetime.fromisoformat(value).timestamp()
    with suppress(ValueError):
        if parts := _DURATION.findall(value):
            return now + _finite(str(sum(float(number) * _SECONDS[unit] for number, unit in parts)))
    return None


def _window(provider: str, account: str | None, name: str, readings: list[tuple[_Call, _Reading]]) -> Window:
    row, latest = readings[-1]
    resets_at = datetime.fromtimestamp(latest.resets_at, UTC) if latest.resets_at else None
    seen_at = datetime.fromtimestamp(row.seen_at, UTC)
    window = Window(provider, account and account[:6], name, latest.minutes, latest.used, resets_at, seen_at)
    if latest.refills:
        return window
    shares = list(_attribute(_current_period(readings)))
    unattributed = max(0.0, round(latest.used - sum(share for _, share in shares), 9))
    return replace(
        window, unattributed=unattributed, sessions=_tally(shares, "session_id"), kinds=_tally(shares, "kind")
    )


def _current_period(readings: list[tuple[_Call, _Reading]]) -> list[tuple[_Call, _Reading]]:
    for index in range(len(readings) - 1, 0, -1):
        (_, before), (_, after) = readings[index - 1], readings[index]
        moved = before.resets_at and after.resets_at and abs(after.resets_at - before.resets_at) > _RESET_JITTER
        if moved or after.used < before.used / 2:
            return readings[index:]
    return readings


def _attribute(readings: list[tuple[_Call, _Reading]]) -> Iterator[tuple[_Call, float]]:
    level, last_seen = readings[0][1].used, readings[0][0].seen_at
    since: list[_Call] = []
    for row, reading in readings[1:]:
        since.append(row)
        if reading.used > level:
            if row.seen_at - last_seen <= _UNWATCHED_SECONDS:
                cost = sum(it.cost_usd for it in since)
                for it in since:
                    yield it, (reading.used - level) * (it.cost_usd / cost if cost else 1 / len(since))
            level, since = reading.used, []
        last_seen = row.seen_at


def _tally(shares: list[tuple[_Call, float]], column: str) -> dict[str, float]:
    sums: dict[str, float] = defaultdict(float)
    for row, share in shares:
        sums[getattr(row, column) if row.selected else "(other calls)"] += share
    return dict(sorted(sums.items(), key=lambda item: -item[1]))
