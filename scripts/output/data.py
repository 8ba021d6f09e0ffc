"""Output for programs: JSON and CSV."""

import csv
import json
import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from classifier.values import Marker
from classifier.wording import safe
from ledger.row import Row

_FORMULA_STARTS = ("=", "+", "-", "@")


def plain(value: Any) -> Any:
    """The value in JSON's own types. The ledger's times are in UTC."""
    match value:
        case None | str() | int():
            return value
        case float() | Decimal():
            return float(value) if math.isfinite(value) else None
        case Mapping():
            return {str(key): plain(item) for key, item in value.items()}
        case Row():
            return plain(
                asdict(value) | {"prompt_tokens": None if value.uncached_tokens is None else value.prompt_tokens}
            )
        case Marker():
            return {"path": value.path, "ttl": value.ttl}
        case Struct():
            return plain(asdict(value))
        case tuple() if hasattr(value, "_asdict"):
            return plain(value._asdict())
        case list() | tuple():
            return [plain(item) for item in value]
        case datetime():
            return (value if value.tzinfo else value.replace(tzinfo=UTC)).isoformat()
    return str(value)


def fields_of(value: Struct, *without: str) -> dict[str, Any]:
    """The keys of a table's rows take the name of what they are grouped by."""
    fields = {name: item for name, item in asdict(value).items() if name not in without}
    if "groups" in fields:
        fields["groups"] = [{fields["by"]: group.key} | fields_of(group, "key") for group in fields["groups"]]
    return fields


def print_json(value: Any) -> None:
    print(json.dumps(plain(value), indent=2 if sys.stdout.isatty() else None))


def print_csv(columns: Iterable[str], rows: Sequence[object]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(map(_cell, columns))
    writer.writerows(map(_cell, record.values()) for record in plain(rows))


def _cell(value: Any) -> Any:
    if isinstance(value, list | dict):
        return json.dumps(value)
    if not isinstance(value, str):
        return value
    return (
        f"'{safe(value)}" if value.lstrip().startswith(_FORMULA_STARTS) else safe(value)
    )  # a spreadsheet would run it
