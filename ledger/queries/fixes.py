"""Looks up what to do about a finding, in the agent's own terms where it has a setting."""

from functools import cache
from pathlib import Path

_VOLATILE = ("timestamp", "id", "counter", "path")


@cache
def _table() -> dict[str, dict[str, str]]:
    import yaml  # a report needs no fix, and starts sooner without it

    return dict(yaml.load(Path(__file__).with_suffix(".yaml").read_bytes(), yaml.CSafeLoader))


def _texts(finding: str, sort: str | None) -> dict[str, str]:
    return _table().get(f"{finding}/{'volatile' if sort in _VOLATILE else sort}") or _table().get(finding, {})


def fix_for(finding: str, sort: str | None, harness: str | None) -> str | None:
    texts = _texts(finding, sort)
    return texts.get(harness or "") or texts.get("any")


def title_for(cause: str, sort: str | None) -> str | None:
    return _texts(cause, sort).get("title") or _texts(cause, None).get("title")
