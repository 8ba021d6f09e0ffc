"""How a reply ended, from whichever word its provider has for that."""

from typing import Any, Literal

from classifier.json_values import as_json, name, obj, text
from classifier.values import Reply

Ending = Literal[
    "complete", "cut at the token limit", "blocked", "refused", "queued", "paused", "stopped", "cut short", "failed"
]

# In lower case. The dialects share most of their words, and gateways pass on those of other dialects.
_REASONS: dict[Ending, tuple[str, ...]] = {
    "complete": (
        "complete",
        "completed",
        "end_turn",
        "eos",
        "eos_token",
        "finish",
        "function_call",
        "requires_action",
        "stop",
        "stop_sequence",
        "tool_calls",
        "tool_use",
    ),
    "cut at the token limit": (
        "length",
        "max_output_tokens",
        "max_tokens",
        "model_context_window_exceeded",
        "model_length",
    ),
    "blocked": (
        "blocklist",
        "content_filter",
        "content_filtered",
        "guardrail_intervened",
        "image_prohibited_content",
        "image_recitation",
        "image_safety",
        "language",
        "model_armor",
        "prohibited_content",
        "prompt_blocked",
        "recitation",
        "safety",
        "sensitive",
        "spii",
    ),
    "refused": ("refusal",),
    "queued": ("in_progress", "queued"),
    "paused": ("compaction", "pause_turn"),
}
_ENDINGS = {reason: ending for ending, reasons in _REASONS.items() for reason in reasons}


def ending_of(reply: Reply) -> Ending:
    """A reason that we do not know is never taken for a complete reply."""
    if reply.failed:
        return "failed"
    if reply.stop_reason:
        ending = _ENDINGS.get(reply.stop_reason.lower(), "stopped")
        if ending != "complete":
            return ending
    return "complete" if reply.complete else "cut short"


def note_stop(reply: Reply, reason: Any, explanation: Any = None) -> None:
    """A refusal stands, although OpenAI ends one as it ends any other reply."""
    if reply.stop_reason != "refusal":
        reply.stop_reason = name(reason) or reply.stop_reason
    reply.explanation = text(explanation) or reply.explanation


def note_error(reply: Reply, error: Any) -> None:
    """An error is a string, or an object with a message and some code."""
    fields = obj(error)
    code = fields.get("code") if type(fields.get("code")) is str else fields.get("status") or fields.get("type")
    said = [str(it) for it in (code or fields.get("code"), fields.get("message")) if type(it) in (str, int)]
    reply.failed = True
    reply.explanation = ": ".join(said) or as_json(error) or reply.explanation
