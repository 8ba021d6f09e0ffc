"""What a reply's rate-limit headers say of each window. It needs no DuckDB, so that `status` starts quickly."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

_RESET_JITTER = 600  # seconds by which two replies may differ on one reset
_SHARE = re.compile(r"anthropic-ratelimit-unified-(.+)-utilization|x-(codex-.+)-used-percent")
_DURATION = re.compile(r"([\d.]+)(ms|s|m|h|d)")
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400}


class Reading(NamedTuple):
    used: float
    resets_at: float | None
    minutes: float | None = None
    refills: bool = False  # continuously, so that its movement says little about any one call


def reset_differs(one: Reading, other: Reading) -> bool:
    return bool(one.resets_at and other.resets_at and abs(one.resets_at - other.resets_at) > _RESET_JITTER)


def window_seconds(name: str, reading: Reading) -> float | None:
    """Codex states a window's length. Anthropic starts its name with it."""
    if reading.minutes:
        return 60 * reading.minutes
    named = re.match(r"(\d+)([hd])(_|$)", name)
    return int(named[1]) * _SECONDS[named[2]] if named else None


def readings_in(headers: dict[str, str], now: float) -> Iterator[tuple[str, Reading]]:
    for header, value in headers.items():
        with suppress(ValueError, KeyError, ZeroDivisionError):  # the set is open-ended, and so are the values
            if match := _SHARE.fullmatch(header):
                stem = re.sub(r"-(utilization|used-percent)$", "", header)
                resets = (headers.get(f"{stem}-{end}") for end in ("reset", "reset-at", "reset-after-seconds"))
                minutes = headers.get(f"{stem}-window-minutes")
                used = _finite(value) / (100 if match[2] else 1)
                reset = _moment(next(filter(None, resets), ""), now)
                yield match[1] or match[2], Reading(used, reset, _finite(minutes) if minutes else None)
            elif "-remaining" in header:
                used = 1 - _finite(value) / _finite(headers[header.replace("-remaining", "-limit")])
                reset = _moment(headers.get(header.replace("-remaining", "-reset"), ""), now)
                name = re.sub(r"^(anthropic|x)-(ratelimit-)?|-?remaining-?", "", header)
                yield name, Reading(used, reset, refills=True)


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
