"""The cheapest request that reads, and so renews, the cache entry of another."""

from classifier.json_values import count, obj, without
from classifier.values import Json, Request

PING_AT = 0.9  # of the TTL
MAX_PINGS = 6  # in one pause, by default


def ping_body(request: Request, path: str) -> Json | None:
    """For the Messages API. Everything that is part of the cache's identity is kept."""
    body = request.body
    if request.delta or not request.markers or "max_tokens" not in body:
        return None
    ping = without(body, "thread", "diagnostics")
    thinking = obj(body.get("thinking"))
    if thinking.get("type") == "enabled":  # the API wants room for the whole budget
        return ping | {"max_tokens": (count(thinking.get("budget_tokens")) or 0) + 1}
    forced = obj(body.get("tool_choice")).get("type") in ("tool", "any")
    # A cloud's URL fixes whether the reply streams, and a stream must have some output.
    if forced or "format" in obj(body.get("output_config")) or not path.endswith("/messages"):
        return ping | {"max_tokens": 1}
    return without(ping, "stream") | {"max_tokens": 0}
