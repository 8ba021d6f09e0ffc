"""The filters that every command shares."""

from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple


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
