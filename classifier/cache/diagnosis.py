"""Usage decides whether a request missed the cache. Content explains why."""

from msgspec import Struct

from classifier.cache.blocks import Block
from classifier.cache.causes import CAUSES, ROUNDING_TOKENS, SUSPECTS, Cause, Pair
from classifier.cache.logged import Log, logged_cause, place_of_miss
from classifier.cache.prediction import AUTOMATIC_STEP
from classifier.cache.trace import Trace
from classifier.values import TTL_SECONDS
from classifier.vocabulary import EXPECTED, NOT_VERIFIED, is_large_loss

# A late change explains a loss only if at least this share of the lost tokens comes after it.
_SHARE_AFTER_CHANGE = 0.25
# Tokens up to a block are estimated from sizes, so a read must pass the estimate by this factor to be clearly past it.
ESTIMATE_MARGIN, _ESTIMATE_TOKENS = 1.2, 1000
_LEAST_BYTES_PER_TOKEN = 2
# A write costs a quarter more, so the reads of one turn can pay for about this many times their number.
_WRITES_PER_READ = 3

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
    new_tokens: int = 0  # of the lost ones, those that no fix could have let it read
    fix_write_tokens: int = 0  # how many more the fixed program would write, or if negative how many fewer

    def is_only(self, *causes: str) -> bool:
        return {self.cause.name, *self.also} <= set(causes)


def diagnose(pair: Pair, provider_reason: str | None = None, log: Log | None = None) -> Miss | None:
    before, after = pair.before, pair.after
    if before.usage is None or after.usage is None or after.usage.read is None:
        return None
    read, reusable = after.usage.read, min(_prompt_as_sent(before, after), after.usage.prompt)
    if reusable - read < (ROUNDING_TOKENS if after.needs_markers else 2 * AUTOMATIC_STEP):
        return None
    new = max(0, reusable - _still_there(pair))
    reusable -= new
    lost = reusable - read
    causes = [cause for check in CAUSES for cause in check(pair) if _accounts_for(cause, pair, reusable, lost)]
    if is_large_loss(lost, before.usage.prompt):
        causes.sort(key=lambda cause: (_is_refuted(cause, after, read), cause.readable))
        causes = causes or [cause for check in SUSPECTS for cause in check(pair)]
        causes = causes or [_last_resort(pair, provider_reason, log)]
    elif after.blocks and lost >= ROUNDING_TOKENS and reusable >= pair.rules.minimum_tokens:
        causes = sorted((it for it in causes if not _is_refuted(it, after, read)), key=lambda it: it.readable)
        if not causes or causes[0].name in (*EXPECTED, "below_minimum"):
            return None
    else:
        return None
    others = dict.fromkeys(cause.name for cause in causes if cause.name != causes[0].name)
    if causes[0].name == "breakpoints_missing" and pair.idle > TTL_SECONDS["1h"]:
        new, lost = new + lost, 0  # no marker lasts that long
    # A marker that falls short of the old history is missing from the new part too.
    to_cache = after.usage.prompt if after.usage.cached < reusable - ROUNDING_TOKENS else reusable
    return Miss(causes[0], lost + new, tuple(others), new, writes_of_fix(before, after, to_cache, lost))


def writes_of_fix(before: Trace, after: Trace, to_cache: int, lost: int) -> int:
    """What this call's waste cannot cover is left to the calls after it."""
    if not (after.needs_markers and before.usage):
        return 0
    return max(0, min(to_cache - already_written(before), _WRITES_PER_READ * lost))


def already_written(trace: Trace) -> int:
    return max(trace.usage.cached if trace.usage else 0, trace.since.cached_if_fixed)


def _prompt_as_sent(before: Trace, after: Trace) -> int:
    assert before.usage is not None
    if before.inflated and after.blocks:  # its count includes every pass that server tools made
        estimate = before.size // _LEAST_BYTES_PER_TOKEN if after.inflated else after.tokens_in(before.blocks)
        return min(before.usage.prompt, estimate)
    return before.usage.prompt


def _still_there(pair: Pair) -> int:
    """The tokens of this prompt, less those that no fix could have let it read because they are new."""
    before, after, split = pair.before, pair.after, pair.divergence
    assert after.usage is not None
    if split is None or split.section != "messages" or after.has_gaps or before.has_gaps or pair.compacted:
        return after.usage.prompt
    if len(split.shared) >= before.cached_blocks:  # only what came after the last marker is different
        return pair.shared_tokens
    if after.turns != before.turns + 1:
        return after.usage.prompt
    added = sum(block.size for block in _last_turn(after))
    has_shrunk = after.size - added < before.size
    return after.usage.prompt - after.tokens_of(added) if has_shrunk else after.usage.prompt


def _last_turn(trace: Trace) -> tuple[Block, ...]:
    """The last reply, and what follows it."""
    roles = [block.role for block in trace.blocks]
    starts = (at for at in range(len(roles) - 1, 0, -1) if roles[at] == "assistant" != roles[at - 1])
    return trace.blocks[next(starts, len(roles)) :]


def _accounts_for(cause: Cause, pair: Pair, reusable: int, lost: int) -> bool:
    """Where the cache could be read right up to a change, a late change cannot explain an early loss."""
    if cause.name not in ("history_changed", "rewound") or pair.divergence is None or pair.link.abandoned:
        return True
    spoils_entry = pair.after.needs_markers and len(pair.divergence.shared) < pair.before.cached_blocks
    return spoils_entry or reusable - cause.readable >= _SHARE_AFTER_CHANGE * lost


def _is_refuted(cause: Cause, after: Trace, read: int) -> bool:
    """A read that got well past a cause shows that it did not decide. Other sessions may warm the head."""
    head = after.tokens_in(after.blocks[: after.head]) if after.blocks else read
    return cause.name != "compacted" and read > ESTIMATE_MARGIN * max(cause.readable, head) + _ESTIMATE_TOKENS


def _last_resort(pair: Pair, provider_reason: str | None, log: Log | None) -> Cause:
    if not (pair.before.blocks and pair.after.blocks):
        if provider_reason in _AGREEING:
            return Cause(_AGREEING[provider_reason][0], f"the provider reports {provider_reason}")
        if log and pair.after.usage:
            read = pair.after.usage.read or 0
            return logged_cause(log, read) or place_of_miss(log, read)
        return Cause("unexplained", "the prompt is not visible, so a change to it cannot be seen")
    tail = pair.before.blocks[pair.before.cached_blocks - 1]
    on_system_message = pair.before.needs_markers and (tail.section, tail.role) == ("messages", "system")
    note = ", or could not match a marker on a system message" if on_system_message else ""
    return Cause("unexplained", f"no visible change; probably the provider dropped the entry{note}", sort="no change")


def cold_start(trace: Trace, has_unknown_past: bool) -> Miss | None:
    """For a request that continues none that we know."""
    usage = trace.usage
    if usage is None or usage.read is None or not is_large_loss(usage.prompt - usage.read, usage.prompt):
        return None
    if has_unknown_past:
        return Miss(Cause("cold_start", "not verified: the request before it is not known", sort=NOT_VERIFIED), 0)
    return Miss(Cause("cold_start", "the first request of its conversation"), 0)


def provider_agrees(reason: str | None, miss: Miss | None) -> bool | None:
    """None when the provider names no cause, or the miss is too small for us to name one."""
    if reason == "cache_hit":
        return miss is None
    if reason not in _AGREEING or miss is None:
        return None
    return any(name in _AGREEING[reason] for name in (miss.cause.name, *miss.also))
