"""Each rate-limit window's use, which calls moved it, and when it will run out.

Providers do not publish what a token weighs in a quota, so no weights are assumed. A rise is shared among
the calls since the last one in proportion to their list price. What we did not watch stays unattributed.
"""

import time
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime

from msgspec import Struct
from msgspec.structs import replace

from ledger.queries.calls import Calls
from ledger.rate_limits import Reading, readings_in, reset_differs, window_seconds

_LOOKBACK_DAYS = 8  # a week's window, and a little more
_MAX_READINGS = 50_000
_UNWATCHED_SECONDS = 1800  # after such a silence a rise probably comes from another device
_HOUR, _DAY = 3600, 86_400
_LEAST_RISE = 0.02  # use is reported in whole percent, so a rise of one may be mere rounding
_LEAST_WATCHED = 1 / 12  # of the time that a rate is taken over: five minutes of an hour


class _Call(Struct, frozen=True):
    provider: str
    account: str | None
    session_id: str
    kind: str
    cost_usd: float
    rate_limits: dict[str, str]
    selected: bool
    seen_at: float


class Forecast(Struct, frozen=True):
    """An estimate: a straight line through the recent rise."""

    used_per_hour: float
    measured_seconds: float
    runs_out_at: datetime | None  # None if the window resets first
    used_at_reset: float | None  # None if it runs out first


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
    used_per_usd: float | None = None  # at list prices, over the calls that moved it
    forecast: Forecast | None = None  # None unless there is a recent rate to go by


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
    series: dict[tuple[str, str | None, str], list[tuple[_Call, Reading]]] = defaultdict(list)
    for row in rows:
        for name, reading in readings_in(row.rate_limits, row.seen_at):
            series[row.provider, row.account, name].append((row, reading))
    now = time.time()
    is_current = calls.filters.until is None or calls.filters.until.replace(tzinfo=UTC).timestamp() >= now
    found = [
        _window(*key, readings, now if is_current else None)
        for key, readings in series.items()
        if any(row.selected for row, _ in readings)
    ]
    return sorted(found, key=lambda it: (it.sessions is None, it.provider, it.account or "", it.window))


def _window(
    provider: str, account: str | None, name: str, readings: list[tuple[_Call, Reading]], now: float | None
) -> Window:
    """`now` is None for a look at the past, which gets no forecast."""
    row, latest = readings[-1]
    resets_at = datetime.fromtimestamp(latest.resets_at, UTC) if latest.resets_at else None
    seen_at = datetime.fromtimestamp(row.seen_at, UTC)
    window = Window(provider, account and account[:6], name, latest.minutes, latest.used, resets_at, seen_at)
    if latest.refills:
        return window
    period = _current_period(readings)
    shares = list(_attribute(period))
    unattributed = max(0.0, round(latest.used - sum(share for _, share in shares), 9))
    cost = sum(call.cost_usd for call, _ in shares)
    return replace(
        window,
        used_per_usd=(latest.used - unattributed) / cost if cost else None,
        unattributed=unattributed,
        sessions=_tally(shares, "session_id"),
        kinds=_tally(shares, "kind"),
        forecast=_forecast(name, period, now) if now else None,
    )


def _forecast(name: str, period: list[tuple[_Call, Reading]], now: float) -> Forecast | None:
    """The rate runs up to now, so a pause lowers it. A window of days takes a whole day's, nights included."""
    _, latest = period[-1]
    lookback = _DAY if (window_seconds(name, latest) or 0) > _DAY else _HOUR
    recent = [(row.seen_at, reading.used) for row, reading in period if row.seen_at >= now - lookback]
    has_reset = latest.resets_at is not None and latest.resets_at <= now
    if not recent or has_reset or latest.used >= 1:
        return None
    first_seen_at, first_used = recent[0]
    seconds, rise = now - first_seen_at, round(latest.used - first_used, 9)
    if seconds < _LEAST_WATCHED * lookback or rise < _LEAST_RISE:
        return None
    per_second = rise / seconds
    runs_out_at = now + (1 - latest.used) / per_second
    if latest.resets_at and latest.resets_at <= runs_out_at:
        return Forecast(per_second * _HOUR, seconds, None, latest.used + per_second * (latest.resets_at - now))
    return Forecast(per_second * _HOUR, seconds, datetime.fromtimestamp(runs_out_at, UTC), None)


def _current_period(readings: list[tuple[_Call, Reading]]) -> list[tuple[_Call, Reading]]:
    for index in range(len(readings) - 1, 0, -1):
        (_, before), (_, after) = readings[index - 1], readings[index]
        if reset_differs(before, after) or after.used < before.used / 2:
            return readings[index:]
    return readings


def _attribute(readings: list[tuple[_Call, Reading]]) -> Iterator[tuple[_Call, float]]:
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
