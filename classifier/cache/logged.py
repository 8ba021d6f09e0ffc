"""Explains a miss in a transcript, which shows no prompt: by what the agent logged, and by where the read stopped."""

from bisect import bisect_left
from collections.abc import Sequence

from msgspec import Struct

from classifier.cache.causes import Cause

_ROUNDING_TOKENS = 256  # how far short of a prompt's end its cache entry can stop
_REPLY_TOKENS = 64  # and how far past it


class Log(Struct, frozen=True):
    """What a transcript shows of the time since the call before, and of the conversation until then."""

    prompts: Sequence[int]  # the sizes of the earlier calls since the history was last replaced, ascending
    microcompacted: bool = False
    versions: tuple[str, str] | None = None  # of the client, if it changed
    loaded: str | None = None  # "a skill" or "a tool"


def logged_cause(log: Log, read: int) -> Cause | None:
    """A new version or a load counts only if the read stopped where it would have made a difference."""
    if log.microcompacted:
        return Cause("history_changed", "the agent cleared old tool results", sort="microcompaction")
    if not log.prompts or read >= log.prompts[0] - _ROUNDING_TOKENS:
        return None
    stopped = "the read stopped inside the opening prompt" if read else "nothing was read"
    if log.versions:
        detail = f"probably the upgrade from {log.versions[0]} to {log.versions[1]}: {stopped}"
        return Cause("system_changed", detail, sort="new version")
    if log.loaded:
        name = "tools_changed" if log.loaded == "a tool" else "system_changed"
        return Cause(name, f"probably because {log.loaded} was loaded just before: {stopped}", sort="load")
    return None


def place_of_miss(log: Log, read: int) -> Cause:
    nearest = bisect_left(log.prompts, read - _REPLY_TOKENS)
    if not read:
        sort, place = "nothing read", "nothing was read"
    elif nearest < len(log.prompts) and log.prompts[nearest] - read <= _ROUNDING_TOKENS:
        back = len(log.prompts) - nearest
        sort, place = "earlier call", f"the read stopped where the prompt of {back} calls before had ended"
    elif nearest == 0:
        sort, place = "opening prompt", f"the read stopped inside the opening prompt, after {read:,} tokens"
    else:
        sort, place = None, f"the read stopped after {read:,} tokens"
    return Cause("unexplained", f"{place}; a transcript does not show why", sort=sort)
