"""The shaping lever: drops tools and trims tool results, the same way on every turn of a session."""

import msgspec
from mitmproxy import http

from addons.lever import Outgoing, Pinned, pull
from addons.options import Options
from classifier.rewrites.shaping import Shaping, apply_shape


class Shape:
    name = "cacheprof_shape"

    def __init__(self, options: Options) -> None:
        self._options = options
        self._pinned = Pinned("shape")

    async def request(self, flow: http.HTTPFlow) -> None:
        if self._options.config.shape.is_on:
            await pull("shape", self._rewrite, flow, self._options)

    def _rewrite(self, outgoing: Outgoing) -> None:
        proposed = self._options.config.shape.model_dump_json().encode()
        pinned = self._pinned.choice(outgoing, self._options.ledger, proposed)
        if not pinned:
            return
        size = len(msgspec.json.encode(outgoing.request.body))
        if levers := apply_shape(outgoing.request, Shaping.model_validate_json(pinned)):
            body = msgspec.json.encode(outgoing.request.body)
            outgoing.send_instead(body, levers, outgoing.request.markers, removed=size - len(body))
