"""The TTL lever: gives every marker one lifetime."""

from classifier.rewrites.editing import Steps, steps_of, value_at, with_values
from classifier.values import Json, Marker, Request

_MARKER_KEYS = ("cache_control", "cachePoint")


def with_ttl(request: Request, ttl: str) -> Json:
    places = (_place_of(request.body, marker) for marker in request.markers if marker.ttl != ttl)
    return with_values(request.body, {steps: value_at(request.body, steps) | {"ttl": ttl} for steps in places})


def _place_of(body: Json, marker: Marker) -> Steps:
    """A marker's path is that of the block which carries it, or its own at the top level."""
    steps = steps_of(marker.path)
    if steps[-1] in _MARKER_KEYS:
        return steps
    return (*steps, next(key for key in _MARKER_KEYS if key in value_at(body, steps)))
