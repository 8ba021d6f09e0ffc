"""The filters that every command shares."""

from datetime import datetime
from typing import NamedTuple


class Filters(NamedTuple):
    since: datetime | None = None  # in UTC, like the ledger
    until: datetime | None = None
    session: str | None = None  # the start of its id is enough
    project: str | None = None
    harness: str | None = None
    tag: str | None = None
