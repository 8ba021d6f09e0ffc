"""Output for programs: JSON and CSV."""

import csv
import json
import math
import sys
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from ledger.wording import safe


def plain(value: Any) -> Any:
    """The value in JSON's own types. The ledger's times are in UTC."""
    match value:
        case None | str() | int():
            return value
        case float() | Decimal():
            return float(value) if math.isfinite(value) else None
        case Mapping():
            return {str(key): plain(item) for key, item in value.items()}
        case tuple() if hasattr(value, "_asdict"):
            return plain(value._asdict())
        case list() | tuple():
            return [plain(item) for item in value]
        case datetime():
            return (value if value.tzinfo else value.replace(tzinfo=UTC)).isoformat()
    return str(value)


def print_json(value: Any) -> None:
    print(json.dumps(plain(value), indent=2 if sys.stdout.isatty() else None))


def print_csv(rows: Sequence[Mapping[str, Any]]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    for row in [list(rows[0]), *(plain(row).values() for row in rows)] if rows else ():
        writer.writerow(map(_cell, row))


def _cell(value: Any) -> Any:
    if isinstance(value, list | dict):
        return json.dumps(value)
    if not isinstance(value, str):
        return value
    # A spreadsheet runs a cell that starts like a formula.
    return "'" * value.lstrip().startswith(("=", "+", "-", "@")) + safe(value)
