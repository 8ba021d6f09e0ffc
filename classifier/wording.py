"""How numbers and captured text are spelled, the same on every screen."""

import re

from classifier.vocabulary import EXPECTED

VERDICT_STYLES = {"HIT": "green", "MISS": "bold red", "FAILED": "red", "BUILD": "yellow", "": ""}

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def safe(text: object) -> str:
    """Spells out control characters, so that captured text cannot drive a terminal."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), str(text))


def short_id(whole: str) -> str:
    """Enough of it for `why` and `--session` to know it by."""
    return whole if " " in whole else whole[:8]  # one with a space is a label of ours


def dollars(usd: float | None, is_partial: bool = False) -> str:
    """A partial sum leaves out calls that have no price."""
    if usd is None:
        return "-"
    is_visible = abs(usd) >= 0.00005
    sign, digits = "-" if usd < 0 and is_visible else "", 4 if is_visible and abs(usd) < 0.01 else 2
    return f"{sign}${abs(usd):,.{digits}f}{'+' if is_partial else ''}"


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
    ending = "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}{'' if count == 1 else ending}"


def verdict(miss_cause: str | None, read_tokens: int | None, outcome: str | None = None) -> str:
    """HIT, MISS, BUILD for an expected rebuild, or nothing when the cache played no part.

    Given its outcome, a call that did not end well is FAILED, unless it also missed: that was paid for all the same.
    """
    if miss_cause and miss_cause not in EXPECTED:
        return "MISS"
    if outcome not in (None, "ok"):
        return "FAILED"
    if miss_cause:
        return "BUILD"
    return "HIT" if read_tokens else ""


def miss_sentence(detail: str | None, lost_tokens: int | None, wasted_usd: float | None) -> str:
    return f"{safe(detail)}; {lost_tokens or 0:,} tokens paid for again, {dollars(wasted_usd)}"


def failure_sentence(outcome: str | None, status: int | None) -> str | None:
    """None for a call that ended well."""
    if outcome != "error":
        return {"aborted": "the agent hung up before the end", "truncated": "the reply broke off"}.get(outcome or "")
    if status is None:
        return "no reply came"
    return f"the provider answered with status {status}" if status >= 300 else "the reply ended in an error"


def short_path(path: str) -> str:
    """Of a block: `messages[2][0]` for `messages[2].content[0]`."""
    return path.replace("].content[", "][").replace("].parts[", "][").removesuffix(".content")


def duration(seconds: float) -> str:
    for unit, size in (("d", 86_400), ("h", 3600), ("m", 60)):
        if seconds >= size:
            return f"{round(seconds / size, 1):g}{unit}"
    return f"{seconds:.0f}s"
