"""What the front end asks for. The same words are in its URL."""

from datetime import datetime
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from ledger.errors import UserError
from ledger.filters import Filters, moment
from ledger.queries.calls import Calls

DEFAULT_LIMIT, _MOST_ROWS = 1000, 100_000


class Question(Struct, frozen=True):
    """An empty name selects the calls that have none."""

    since: str | None = None
    until: str | None = None
    project: str | None = None
    harness: str | None = None
    tag: str | None = None
    user: str | None = None
    day: str | None = None
    kind: str | None = None
    model: str | None = None
    cause: str | None = None
    session: str | None = None
    request: str = ""
    by: Literal["kind", "model", "project", "harness", "user"] = "kind"
    part: Literal["tool", "server", "file", "skill", "part"] = "tool"
    share: str = ""
    limit: Annotated[int, Meta(ge=1, le=_MOST_ROWS)] = DEFAULT_LIMIT

    @staticmethod
    def parse(parameters: dict[str, str]) -> "Question":
        try:
            return msgspec.convert(parameters, Question, strict=False)
        except msgspec.ValidationError as error:
            raise UserError(f"This address is not valid: {error}") from None

    def select(self, calls: Calls) -> Calls:
        for since, until in ((self.since, self.until), (self.day, self.day)):
            calls = calls.filtered(Filters(_moment(since, is_end=False), _moment(until, is_end=True)))
        columns = {
            "project": self.project,
            "harness": self.harness,
            "tag": self.tag,
            "user_label": self.user,
            "kind": self.kind,
            "model": self.model,
            "miss_cause": self.cause,
            "session_id": self.session,
        }
        for column, name in columns.items():
            if name is not None:
                calls = calls.among(column, [name or None])
        return calls


def _moment(text: str | None, is_end: bool) -> datetime | None:
    return moment(text, is_end) if text else None
