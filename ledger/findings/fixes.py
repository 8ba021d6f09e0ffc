"""Looks up what to do about a finding, in the agent's own terms where it has a setting."""

from functools import cache
from pathlib import Path

import yaml

VOLATILE = ("timestamp", "id", "counter", "path")


@cache
def _table() -> dict[str, dict[str, str]]:
    return dict(yaml.load(Path(__file__).with_suffix(".yaml").read_bytes(), yaml.CSafeLoader))


def fix_for(finding: str, sort: str | None, harness: str | None) -> str | None:
    detail = "volatile" if sort in VOLATILE else sort
    texts = _table().get(f"{finding}/{detail}") or _table().get(finding, {})
    return texts.get(harness or "") or texts.get("any")
