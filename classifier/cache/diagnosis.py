"""Usage decides whether a request missed the cache. Content explains why."""

from msgspec import Struct

from classifier.cache.blocks import Fingerprinter
from classifier.cache.causes import CAUSES, MISS_SHARE, MISS_TOKENS, NOTICEABLE_TOKENS, SUSPECTS, Cause, Pair
from classifier.cache.changes import diverge, first_change
from classifier.cache.trace import Trace
from classifier.tables import CacheRules

# A late change explains a loss only if at least this share of the lost tokens comes after it.
_SHARE_AFTER_CHANGE = 0.25
# Tokens up to a block are estimated from sizes, so a read must pass the estimate by this factor to be clearly past it.
_ESTIMATE_MARGIN = 1.2

# The providers' own reasons, and the causes of ours that say the same.
_AGREEING = {
    "model_changed": ("model_changed", "params_changed"),
    "tools_changed": ("tools_changed",),
    "system_changed": ("system_changed",),
    "messages_changed": ("history_changed", "compacted", "rewound"),
    "input_changed": ("history_changed", "system_changed", "compacted", "rewound"),
    "context_compacted": ("compacted",),
    "prompt_cache_key_changed": ("cache_key_changed",),
    "text_format_changed": ("params_changed",),
    "reasoning_effort_changed": ("params_changed",),
    "verbosity_changed": ("params_changed",),
    "service_tier_changed": ("params_changed",),
}


class Miss(Struct, frozen=True):
    cause: Cause
    lost_tokens: int
    also: tuple[str, ...] = ()

    def is_only(self, *causes: str) -> bool:
        return {self.cause.name, *self.also} <= set(causes)


def diagnose(pair: Pair, provider_reason: str | None) -> Miss | None:
    before, after = pair.before, pair.after
    if before.usage is None or after.usage is None or after.usage.read is None:
        return None
    reusable = min(_prompt_as_sent(before, after), after.usage.prompt)
    read = after.usage.read
    lost = reusable - read
    if lost < max(MISS_TOKENS, MISS_SHARE * before.usage.prompt):
        return None
    causes = [cause for check in CAUSES for cause in check(pair) if _accounts_for(cause, pair, reusable, lost)]
    causes.sort(key=lambda cause: (_is_refuted(cause, after, read), cause.readable))
    causes = causes or [cause for check in SUSPECTS for cause in check(pair)] or [_last_resort(pair, provider_reason)]
    others = dict.fromkeys(cause.name for cause in causes if cause.name != causes[0].name)
    return Miss(causes[0], lost, tuple(others))


def _prompt_as_sent(before: Trace, after: Trace) -> int:
    assert before.usage is not None
    if before.inflated and after.blocks:  # its count includes every pass that server tools made
        return min(before.usage.prompt, after.tokens_in(before.blocks))
    return before.usage.prompt


def _accounts_for(cause: Cause, pair: Pair, reusable: int, lost: int) -> bool:
    """Where the cache could be read right up to a change, a late change cannot explain an early loss."""
    if cause.name not in ("history_changed", "rewound") or pair.divergence is None or pair.link.abandoned:
        return True
    spoils_entry = pair.after.needs_markers and len(pair.divergence.shared) < pair.before.cached_blocks
    return spoils_entry or reusable - cause.readable >= _SHARE_AFTER_CHANGE * lost


def _is_refuted(cause: Cause, after: Trace, read: int) -> bool:
    """A read that got well past a cause shows that it did not decide. Other sessions may warm the head."""
    head = after.tokens_in(after.blocks[: after.head]) if after.blocks else read
    return cause.name != "compacted" and read > _ESTIMATE_MARGIN * max(cause.readable, head) + NOTICEABLE_TOKENS


def _last_resort(pair: Pair, provider_reason: str | None) -> Cause:
    if not (pair.before.blocks and pair.after.blocks):
        if provider_reason in _AGREEING:
            return Cause(_AGREEING[provider_reason][0], f"the provider reports {provider_reason}")
        return Cause("unexplained", "the prompt is not visible, so a change to it cannot be seen")
    tail = pair.before.blocks[pair.before.cached_blocks - 1]
    on_system_message = pair.before.needs_markers and (tail.section, tail.role) == ("messages", "system")
    note = ", or could not match a marker on a system message" if on_system_message else ""
    return Cause("unexplained", f"no visible change; probably the provider dropped the entry{note}")


def cold_start(trace: Trace, last_of_its_kind: Trace | None, rules: CacheRules, hasher: Fingerprinter) -> Miss | None:
    """For a request that continues none. Says what, if anything, kept it from sharing the last one's prefix."""
    usage, other = trace.usage, last_of_its_kind
    if usage is None or usage.read is None or usage.prompt - usage.read < max(MISS_TOKENS, MISS_SHARE * usage.prompt):
        return None
    alike = other and (other.model, other.agent_type) == (trace.model, trace.agent_type)
    warm = other and 0 <= trace.started_at - other.since.used_at <= other.ttl_seconds
    obstacle = _obstacle_to_sharing(other, trace, rules, hasher) if other and alike and warm else None
    return Miss(obstacle or Cause("cold_start", "the first request of its conversation"), 0)


def _obstacle_to_sharing(other: Trace, trace: Trace, rules: CacheRules, hasher: Fingerprinter) -> Cause | None:
    def because(reason: str, sort: str, location: str | None = None) -> Cause:
        return Cause("cold_start", f"did not share the last conversation's prefix: {reason}", location, sort)

    split = diverge(other, trace, rules)
    if split and split.section != "messages":
        change = first_change(split, hasher)
        is_another_prompt = change.sort in ("text", "added", "removed")
        return None if is_another_prompt else because(change.detail, change.sort, change.location)
    if (trace.usage and trace.usage.read) or trace.tokens_in(trace.blocks[: trace.head]) < MISS_TOKENS:
        return None
    if trace.needs_markers and not any(marker.index < trace.head for marker in trace.markers):
        return because("no marker on the tools or system prompt", "no marker")
    if trace.cache_key != other.cache_key:
        return because("another cache key", "cache key")
    return because("both started at once", "parallel") if trace.started_at < other.first_byte_at else None


def provider_agrees(reason: str | None, miss: Miss | None) -> bool | None:
    """None when the provider names no cause, or the miss is too small for us to name one."""
    if reason == "cache_hit":
        return miss is None
    if reason not in _AGREEING or miss is None:
        return None
    return any(name in _AGREEING[reason] for name in (miss.cause.name, *miss.also))
