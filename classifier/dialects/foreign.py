"""A model call in a form that we do not read. It gets a row that says so, rather than none."""

from collections.abc import Iterable

from classifier.json_values import name
from classifier.values import Json, Reply, Request, Unreadable


def read_request(body: Json) -> Request:
    return Request(body=body, model=name(body.get("model")))


def read_reply(events: Iterable[Json]) -> Reply:
    raise Unreadable("cacheprof does not read this API")
