"""The filters that every command shares."""

from datetime import UTC, date, datetime, time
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
