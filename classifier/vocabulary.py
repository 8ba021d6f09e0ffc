"""The names of the kinds of call and the causes of a miss, and how they group."""

from typing import Literal

Kind = Literal[
    "main",
    "subagent",
    "compaction",
    "title",
    "recap",
    "suggestion",
    "side_question",
    "web_fetch",
    "web_search",
    "permission_check",
    "progress",
    "hook",
    "router",
    "commit_message",
    "keepalive",
    "prewarm",
    "quota",
    "probe",
    "token_count",
    "connectivity",
    "unknown",
]

TURNS = ("main", "subagent")  # they carry a conversation forward
FORKS = ("compaction", "recap", "suggestion", "side_question", "keepalive")  # they borrow one for a call
ASKED_FOR = ("main", "side_question")  # the user typed something to get them
UNBILLED = ("token_count", "connectivity")

TTL_CHOICES = ("off", "1h", "5m", "auto")  # of the lever

EXPECTED = ("cold_start", "compacted", "rewound")  # rebuilds of the cache that waste nothing
NOT_VERIFIED = "not verified"  # the sort of a cold start whose predecessor we have lost, or never had
# A smaller loss than either of these counts only with a visible cause, and gets no live warning.
LARGE_LOSS_TOKENS, LARGE_LOSS_SHARE = 2000, 0.05
MISS_CAUSES = (
    *EXPECTED,
    "ttl_expired",
    "model_changed",
    "params_changed",
    "account_changed",
    "cache_key_changed",
    "tools_changed",
    "system_changed",
    "history_changed",
    "breakpoints_missing",
    "breakpoint_stuck",
    "lookback_overflow",
    "too_early",
    "below_minimum",
    "unexplained",
)


def is_large_loss(lost_tokens: int, prompt_tokens: int) -> bool:
    return lost_tokens >= max(LARGE_LOSS_TOKENS, LARGE_LOSS_SHARE * prompt_tokens)


def family(kind: str) -> str:
    """A fork reads the main conversation's cache entry, so one TTL serves them both."""
    return "main" if kind in FORKS else kind
