"""The filters that every command shares."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple

from ledger.errors import UserError

_UNITS = {"min": "minutes", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


class Filters(NamedTuple):
    since: datetime | None = None  # in UTC, like the ledger
    until: datetime | None = None
    session: str | None = None  # the start of its id is enough
    project: str | None = None
    harness: str | None = None
    tag: str | None = None


def start_of_day(day: date) -> datetime:
    """Local midnight, in UTC."""
    return datetime.combine(day, time()).astimezone(UTC).replace(tzinfo=None)


def day_named(name: str) -> date | None:
    days = {"today": date.today(), "yesterday": date.today() - timedelta(1)}
    with suppress(ValueError):
        return days.get(name.lower()) or datetime.strptime(name, "%Y-%m-%d").date()
    return None


def moment(text: str, is_end: bool = False) -> datetime:
    """A local date or time, or an age such as 7d, in UTC. As the end of a period, a date means the end of that day."""
    try:
        return _local_time(text.strip(), is_end).astimezone(UTC).replace(tzinfo=None)
    except OverflowError:
        raise UserError(f"{text!r} is too far from today.") from None
    except ValueError:
        raise UserError(f"{text!r} is not like 2027-01-31, 2027-01-31T14:30, 7d, 12h or today.") from None


def _local_time(text: str, is_end: bool) -> datetime:
    if ago := re.fullmatch(r"(\d+) ?(min|[mhdw])", text):
        return datetime.now(UTC) - timedelta(**{_UNITS[ago[2]]: int(ago[1])})
    with suppress(ValueError):
        day = day_named(text) or date.fromisoformat(text)
        return start_of_day(day + timedelta(is_end)).replace(tzinfo=UTC)
    return datetime.fromisoformat(text)
