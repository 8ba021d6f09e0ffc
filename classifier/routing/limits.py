"""Which calls can be routed, and how much of a context their prompts may fill."""

ROUTABLE = ("subagent", "title", "web_fetch", "progress", "commit_message")
FORK = "fork"  # the type of subagent that starts from the main conversation's history

_MOST_OUTPUT_TOKENS = 8192


def prompt_room(context_tokens: int) -> int:
    """The rest of a context is kept for the reply."""
    return context_tokens - min(_MOST_OUTPUT_TOKENS, context_tokens // 4)
