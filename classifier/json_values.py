"""Typed access to JSON that we do not control: a value of the wrong type counts as absent."""

import re
from typing import Annotated, Any

import msgspec

from classifier.values import Json

MAX_NAME = 200
MAX_COUNT = 2**31 - 1

Count = Annotated[int, msgspec.Meta(ge=0, le=MAX_COUNT)]

_OWNER = re.compile(r"(?<=:)\d{12}(?=:)|(?<![^/])projects/[^/]+/")


def obj(value: Any) -> Json:
    return value if type(value) is dict else {}


def items(value: Any) -> list[Any]:
    return value if type(value) is list else []


def text(value: Any) -> str:
    return value if type(value) is str else ""


def name(value: Any) -> str | None:
    """An identifier, cut short so that a hostile one cannot bloat the ledger."""
    return value[:MAX_NAME] if value and type(value) is str else None


def model_name(value: Any) -> str | None:
    """Without the AWS account or the Google Cloud project that its name may hold."""
    return name(_OWNER.sub("", text(value)))


def count(value: Any) -> int | None:
    if type(value) is str and value.isdecimal() and len(value) < 12:  # as protobuf's JSON spells a long
        value = int(value)
    return int(value) if type(value) in (int, float) and 0 <= value <= MAX_COUNT else None


def amount(value: Any) -> float | None:
    return float(value) if type(value) in (int, float) and 0 <= value < 1e18 else None


def without(mapping: Json, *keys: str) -> Json:
    return {key: value for key, value in mapping.items() if key not in keys}


def as_json(value: Any) -> str:
    """A tool's arguments. An empty object is only the start of a streamed call."""
    if type(value) is str or not value:
        return value or ""
    return msgspec.json.encode(value).decode()
