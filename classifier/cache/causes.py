"""Every reason for a miss that we can see: one function each, listed in CAUSES or SUSPECTS."""

import re
from collections.abc import Callable, Iterator
from functools import cached_property

from msgspec import Struct

from classifier.cache.blocks import Fingerprinter
from classifier.cache.changes import SECTIONS, Change, Divergence, diverge, first_change
from classifier.cache.lineage import Link
from classifier.cache.prediction import lookback_distance
from classifier.cache.trace import Trace
from classifier.tables import CacheRules
from classifier.values import Section
from classifier.wording import duration

ROUNDING_TOKENS = 32  # a provider leaves a few at the end of each prompt uncached
_COMPACTED_SHARE = 0.5  # a summary leaves less than this share of the blocks
_SETTLING_SECONDS = 2  # an immediate repeat is reported to miss for about this long
_LONGEST_COMMAND_SECONDS = 3600  # Claude Code stops one after ten minutes, unless told otherwise
# Their results are the user's answer, or come at once unless the user is asked for permission.
_WAITS_FOR_USER = re.compile(
    r"(?i)ask_?(user|followup)|^question$|request_user_input|plan_?mode"
    r"|^(read|write|(multi|notebook)?edit|glob|grep|ls|todowrite|apply_patch|(read|write)_file)$"
)


class Cause(Struct, frozen=True):
    name: str
    detail: str
    location: str | None = None
    sort: str | None = None
    readable: int = 0  # roughly how many tokens could still be read despite it


class Pair:
    """A request and the one that it continues."""

    def __init__(self, link: Link, after: Trace, rules: CacheRules, hasher: Fingerprinter) -> None:
        self.link, self.before, self.after, self.rules = link, link.previous, after, rules
        self._hasher = hasher
        self.idle = after.started_at - (link.abandoned or link.previous).since.used_at
        self.expired = self.idle > self.before.ttl_seconds

    @cached_property
    def divergence(self) -> Divergence | None:
        return diverge(self.before, self.after, self.rules)

    @property
    def change(self) -> Change | None:
        return self.change_at(self.divergence) if self.divergence else None

    def change_at(self, split: Divergence) -> Change | None:
        """The edit to what was cached, unless the user or a compaction replaced the history."""
        if len(split.shared) >= self.before.cached_blocks:
            return None
        if split.section == "messages" and (self.compacted or self.replaces_tail(split)):
            return None
        return first_change(split, self._hasher)

    @cached_property
    def compacted(self) -> bool:
        before, after = self.before, self.after
        if self.link.compacted or self.divergence is None or after.kind != before.kind:
            return self.link.compacted
        opens_anew = set(after.history[:1]).isdisjoint(before.history)  # a sliding window opens with an old message
        return opens_anew and len(after.history) < _COMPACTED_SHARE * len(before.history)

    def replaces_tail(self, split: Divergence) -> bool:
        if split.section != "messages" or self.after.turns > self.before.turns:
            return False
        return not {it.digest for it in split.old if it.role != "system"} & {it.digest for it in split.new}

    @property
    def dropped_betas(self) -> list[str]:
        """Those about caching. Agents switch the others from call to call with no effect on it."""
        gone = (beta for beta in self.before.betas if beta not in self.after.betas)
        return [beta for beta in gone if "cach" in beta and self.before.kind == self.after.kind]

    def tokens_before(self, section: Section) -> int:
        earlier = SECTIONS[: SECTIONS.index(section)]
        return self.after.tokens_in([block for block in self.after.blocks if block.section in earlier])

    @property
    def shared_tokens(self) -> int:
        return self.after.tokens_in(self.divergence.shared if self.divergence else self.before.blocks)


def _compacted(pair: Pair) -> Iterator[Cause]:
    if pair.compacted:
        yield Cause("compacted", "a summary replaced the history")


def _no_markers(pair: Pair) -> Iterator[Cause]:
    for trace, which in ((pair.after, "this"), (pair.before, "the previous")):
        if trace.needs_markers and trace.blocks and not trace.markers and not (trace.usage and trace.usage.cached):
            yield Cause("breakpoints_missing", f"{which} request has no cache marker")
            return


def _too_short(pair: Pair) -> Iterator[Cause]:
    before, minimum = pair.before, pair.rules.minimum_tokens
    if before.usage and not before.usage.cached and before.usage.prompt < minimum:
        yield Cause("below_minimum", f"{before.usage.prompt:,} tokens; this model caches from {minimum:,}")


def _expired(pair: Pair) -> Iterator[Cause]:
    if not pair.expired:
        return
    before, after = pair.before, pair.after
    added = after.blocks[len(before.blocks) :]
    tools = after.after_tools or [block.name or "a tool" for block in added if block.type == "tool_result"]
    if before.ended_at - before.started_at > after.started_at - before.ended_at:
        sort, reason = "slow generation", "the previous reply was slow to generate"
    elif not tools:
        sort, reason = "idle user", "the user was idle"
    elif asking := next(filter(_WAITS_FOR_USER.search, tools), None):
        sort, reason = "idle user", f"waiting for the user, at {asking}"
    elif "Bash" in tools and after.started_at - before.ended_at > _LONGEST_COMMAND_SECONDS:
        sort, reason = "idle user", "probably waiting for permission, since Bash would have timed out"
    else:
        sort, reason = "slow tool", f"waiting for {tools[0]}, or for permission to run it"
    lasts = "lasts" if pair.rules.explicit else "may last only"  # an automatic cache gives no exact time
    detail = f"unused for {duration(pair.idle)}, and it {lasts} {duration(before.ttl_seconds)}: {reason}"
    yield Cause("ttl_expired", detail, sort=sort)


def _identity(pair: Pair) -> Iterator[Cause]:
    before, after = pair.before, pair.after
    for old, new in ((before.requested_model, after.requested_model), (before.model, after.model)):
        if old and new and old != new:
            yield Cause("model_changed", f"model changed from {old} to {new}", "model")
            break
    if (before.provider, before.account) != (after.provider, after.account):
        yield Cause("account_changed", "another API key, organisation or provider served it")
    elif before.upstream and after.upstream and before.upstream != after.upstream:
        detail = f"the router moved it from {before.upstream} to {after.upstream}"
        yield Cause("account_changed", detail, sort="upstream")
    if before.cache_key != after.cache_key:
        yield Cause("cache_key_changed", "the cache key or routing header changed", "prompt_cache_key")


def _settings(pair: Pair) -> Iterator[Cause]:
    before, after = pair.before, pair.after
    if before.settings == after.settings:
        return
    old, new = before.settings_under(pair.rules), after.settings_under(pair.rules)
    for name in new:
        if old[name] != new[name]:
            path, _ = (before.settings | after.settings)[name]
            how = "" if "#" in old[name] + new[name] else f" from {old[name]} to {new[name]}"
            readable = pair.tokens_before(pair.rules.settings[name])
            yield Cause("params_changed", f"{path} changed{how}", path, name, readable)


def _content(pair: Pair) -> Iterator[Cause]:
    """The first change in each section."""
    split, readable = pair.divergence, pair.shared_tokens
    while split and (change := pair.change_at(split)):
        name = "history_changed" if change.section == "messages" else f"{change.section}_changed"
        yield Cause(name, change.detail, change.location, change.sort, readable)
        if change.section == "messages":
            return
        split = diverge(pair.before, pair.after, pair.rules, SECTIONS[SECTIONS.index(change.section) + 1])
        readable = max(readable, pair.after.tokens_in(split.shared) if split else 0)


def _rewound(pair: Pair) -> Iterator[Cause]:
    went_back = pair.link.abandoned or (pair.divergence and pair.replaces_tail(pair.divergence))
    if went_back and not (pair.compacted or pair.change):
        yield Cause("rewound", "the conversation went back to an earlier point", readable=pair.shared_tokens)


def _stuck_marker(pair: Pair) -> Iterator[Cause]:
    before, after = pair.before, pair.after
    if not (after.needs_markers and after.markers and before.markers):
        return
    lagging = min(after, before, key=lambda trace: trace.cached_blocks)
    reached = after.tokens_in(after.blocks[: lagging.cached_blocks])
    if pair.shared_tokens - reached >= (ROUNDING_TOKENS if after.turns else pair.rules.minimum_tokens):
        path = max(lagging.markers, key=lambda marker: marker.index).path
        whose = "the last marker" if lagging is after else "the previous request's last marker"
        yield Cause("breakpoint_stuck", f"{whose} stays at {path}, short of the history", path, readable=reached)


def _lookback(pair: Pair) -> Iterator[Cause]:
    before, after, limit = pair.before, pair.after, pair.rules.lookback
    ahead = [marker for marker in after.markers if marker.index >= before.cached_blocks - 1]
    if not limit or not ahead or not before.markers:
        return
    nearest = min(ahead, key=lambda marker: marker.index)
    distance = lookback_distance(after, before.cached_blocks, nearest.index + 1)
    if distance >= limit:
        detail = f"the cached entry is {distance} blocks behind {nearest.path}, and a marker sees {limit}"
        yield Cause("lookback_overflow", detail, nearest.path, readable=pair.shared_tokens)


def _too_early(pair: Pair) -> Iterator[Cause]:
    before, after = pair.before, pair.after
    wait = after.started_at - before.first_byte_at
    repeats = bool(after.blocks) and after.digests == before.digests and not (before.usage and before.usage.read)
    if wait < 0 or (repeats and wait < _SETTLING_SECONDS):
        yield Cause("too_early", "sent before the previous request's entry was readable", readable=pair.shared_tokens)


def _server_edit(pair: Pair) -> Iterator[Cause]:
    if edit := pair.after.server_edit:  # it is reported again on every later turn, when it costs nothing
        yield Cause("history_changed", f"the provider reports the edit {edit}", "context_management", "server edit")


def _longer_ttl(pair: Pair) -> Iterator[Cause]:
    before, after = pair.before, pair.after
    if after.needs_markers and after.markers and after.ttl_seconds > before.ttl_seconds:
        detail = f"the TTL rose from {duration(before.ttl_seconds)} to {duration(after.ttl_seconds)}"
        yield Cause("params_changed", detail, after.markers[-1].path, "ttl")


def _dropped_thinking(pair: Pair) -> Iterator[Cause]:
    before, after = pair.before, pair.after
    new_turn = any(it.role == "user" and it.type == "text" for it in after.blocks[len(before.blocks) :])
    if pair.rules.strips_thinking and new_turn:
        asked = max((i for i, it in enumerate(before.blocks) if it.role == "user" and it.type == "text"), default=0)
        for block in before.blocks[asked:]:
            if block.type == "thinking":
                detail = f"this model drops earlier thinking, from {block.path} on, at a new user turn"
                yield Cause("history_changed", detail, block.path, "thinking dropped")
                return


def _system_message_spelling(pair: Pair) -> Iterator[Cause]:
    if pair.rules.system_spelling_matters:
        for old, new in zip(pair.before.blocks, pair.after.blocks, strict=False):
            if new.section == "messages" and new.role == "system" and old.path != new.path:
                detail = f"{new.path} went between string and block, which this model tells apart"
                yield Cause("history_changed", detail, new.path, "spelling")
                return


def _first_image(pair: Pair) -> Iterator[Cause]:
    old, new = ([block for block in it.blocks if block.type == "image"] for it in (pair.before, pair.after))
    if pair.rules.explicit and new and not old and pair.before.blocks:
        yield Cause("params_changed", "the conversation's first image restarts its cache", new[0].path, "image")


def _envelope(pair: Pair) -> Iterator[Cause]:
    before, after = pair.before, pair.after
    if before.attribution != after.attribution:
        detail = "system[0], the billing block, changed; only api.anthropic.com ignores it"
        yield Cause("system_changed", detail, "system[0]", "billing block")
    if before.field_order != after.field_order and after.provider == "vertex":
        yield Cause("params_changed", "the top-level fields changed order, which Vertex notices", sort="key order")
    if before.credential != after.credential:
        yield Cause("account_changed", "the access token changed, and perhaps the account with it")
    if gone := pair.dropped_betas:
        yield Cause("params_changed", f"beta header dropped: {', '.join(gone)}", "anthropic-beta", "beta")


type Check = Callable[[Pair], Iterator[Cause]]

# Among causes that lose the same tokens, the earlier one here decides.
CAUSES: tuple[Check, ...] = (
    _compacted,
    _too_short,
    _no_markers,
    _expired,
    _identity,
    _settings,
    _content,
    _rewound,
    _stuck_marker,
    _lookback,
    _too_early,
)
# Differences that are often harmless. They are named only when no cause explains the miss.
SUSPECTS: tuple[Check, ...] = (
    _server_edit,
    _longer_ttl,
    _dropped_thinking,
    _system_message_spelling,
    _first_image,
    _envelope,
)
