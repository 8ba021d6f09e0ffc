"""For `cacheprof run --simulate`: answers every decrypted request here, so that none reaches a provider."""

import json

from mitmproxy import ctx, http

from addons import flows
from classifier.compression import decompress
from classifier.values import Unreadable
from scripts.simulator.provider import Provider, Response

_UPGRADE_REQUIRED = 426  # makes a client that prefers a WebSocket fall back to HTTP


class Answering:
    name = "cacheprof_simulator"

    def __init__(self) -> None:
        self._provider = Provider()

    def running(self) -> None:
        ctx.options.update(connection_strategy="lazy", upstream_cert=False)

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        flow.metadata[flows.SIMULATED] = True
        flow.request.stream = False  # a streamed one would be on its way before we could answer

    def request(self, flow: http.HTTPFlow) -> None:
        flow.response = http.Response.make(500)  # should anything below fail
        answer = self._answer(flow.request, flows.path_of(flow))
        flow.response = http.Response.make(answer.status, b"".join(answer.chunks), dict(answer.headers))
        self._provider.served.clear()

    def _answer(self, request: http.Request, path: str) -> Response:
        headers = flows.headers_of(request)
        if "upgrade" in headers:
            return Response(_UPGRADE_REQUIRED, [b"{}"])
        try:
            body = decompress(request.raw_content or b"", headers.get("content-encoding", ""))
            return self._provider.respond(path, headers, body)
        except (Unreadable, LookupError, TypeError, AttributeError) as error:
            message = f"cacheprof's simulated provider cannot read this request: {error!r}"
            return Response(
                400, [json.dumps({"error": {"type": "invalid_request_error", "message": message}}).encode()]
            )
