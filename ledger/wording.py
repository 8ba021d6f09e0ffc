"""How numbers and captured text are spelled, the same on every screen."""

import re
from collections.abc import Mapping
from typing import Any

from classifier.vocabulary import EXPECTED

VERDICT_STYLES = {"HIT": "green", "MISS": "bold red", "BUILD": "yellow", "": ""}
POLICY_LABELS = {
    "no_cache": "no cache",
    "5m": "5m TTL",
    "1h": "1h TTL",
    "1h_main": "1h for the main conversation",
    "best_per_kind": "the best TTL for each kind",
    "keep_warm_5m": "5m TTL and keep-warm",
    "keep_warm_1h": "1h TTL and keep-warm",
    "misses_fixed": "every avoidable miss fixed",
}

NO_USAGE = "No usage was reported, so the cache cannot be judged. `cacheprof check --stable-prefix` needs none."

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def safe(text: object) -> str:
    """Spells out control characters, so that captured text cannot drive a terminal."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), str(text))


def dollars(usd: float | None) -> str:
    if usd is None:
        return "-"
    digits = 4 if 0.00005 <= abs(usd) < 0.01 else 2
    return f"{'-' if usd <= -0.00005 else ''}${abs(usd):,.{digits}f}"


def tokens(count: float | None) -> str:
    if count is None:
        return "-"
    for unit, size in (("B", 1e9), ("M", 1e6), ("k", 1e3)):
        if count >= 0.9995 * size:
            return f"{count / size:.{0 if count >= 99.95 * size else 1}f}{unit}"
    return f"{count:.0f}"


def percent(share: float | None) -> str:
    """Never rounds up to 100%."""
    if share is None:
        return "-"
    return f"{min(share, 0.999):.1%}" if 0.995 <= share < 1 else f"{share:.0%}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def verdict(miss_cause: str | None, read_tokens: int | None) -> str:
    """HIT, MISS, BUILD for an expected rebuild, or nothing when the cache played no part."""
    if miss_cause:
        return "BUILD" if miss_cause in EXPECTED else "MISS"
    return "HIT" if read_tokens else ""


def miss_sentence(detail: str | None, lost_tokens: int | None, wasted_usd: float | None) -> str:
    return f"{safe(detail)}; {lost_tokens or 0:,} tokens paid for again, {dollars(wasted_usd)}"


def caveats(totals: Mapping[str, Any]) -> list[str]:
    """What a reader must know before trusting these totals."""
    models = ", ".join(safe(model or "(no model named)") for model in totals["unpriced_models"][:5])
    notes = {
        "unpriced_requests": f"No price for {{}} on {models}. Set `prices:` in the config and run `cacheprof reprice`.",
        "no_usage_requests": "No usage was reported for {}, so the totals leave that out.",
        "unread_requests": "The body of {} could not be read; the `unread` column says why.",
        "subscription_requests": "Dollars are list-price equivalents for {} made on a subscription.",
        "transcript_requests": "Transcripts gave {}. They show neither side calls nor where a prompt changed.",
    }
    return [note.replace("{}", plural(totals[key], "call"), 1) for key, note in notes.items() if totals[key]]


def fill_label(part: str, tool: str | None) -> str:
    if part == "tool_result":
        return f"{safe(tool or 'other tool')} results"
    return {"tools": "tool definitions", "system": "system prompt"}.get(part, f"{part} messages")
