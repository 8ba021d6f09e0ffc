"""Which calls can be routed, how much of a context they may fill, and why one goes to the provider after all."""

from typing import Literal

ROUTABLE = ("subagent", "title", "web_fetch", "progress", "commit_message")
FORK = "fork"  # the type of subagent that starts from the main conversation's history

type Reason = Literal[
    "server_tool", "media", "too_long", "thread", "no_key", "down", "slow", "error", "cut", "unusable", "stayed"
]
REASONS: dict[str, str] = {
    "server_tool": "it needs a tool that the provider runs",
    "media": "it has an image or a document",
    "too_long": "its prompt is too long for the route",
    "thread": "the provider holds its history",
    "no_key": "the route has no key",
    "down": "the server could not be reached",
    "slow": "the server was too slow",
    "error": "the server reported an error",
    "cut": "the reply was cut short",
    "unusable": "the agent could not have used the reply",
    "stayed": "an earlier call of its conversation fell back",
}

_MOST_OUTPUT_TOKENS = 8192


def prompt_room(context_tokens: int) -> int:
    """The rest of a context is kept for the reply."""
    return context_tokens - min(_MOST_OUTPUT_TOKENS, context_tokens // 4)
