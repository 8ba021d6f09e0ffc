"""Behind a corporate proxy, sends traffic direct when the user's own settings would have."""

import re
from urllib.request import proxy_bypass

from mitmproxy import http
from mitmproxy.connection import Server
from mitmproxy.proxy import layer
from mitmproxy.proxy.layers.http import HttpLayer, HTTPMode
from mitmproxy.proxy.mode_specs import UpstreamMode

from scripts.launch.environment import variable


class Route:
    def next_layer(self, choice: layer.NextLayer) -> None:
        """A tunnel's route is fixed by the mode of the connection that asks for it."""
        context = choice.context
        if isinstance(context.client.proxy_mode, UpstreamMode) and len(context.layers) == 2:
            tunnel = re.match(rb"CONNECT ([!-~]+) ", choice.data_client())
            if tunnel and proxy_bypass(tunnel[1].decode()):
                del context.layers[1:]  # mitmproxy's own choice
                choice.layer = HttpLayer(context, HTTPMode.regular)

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        request = flow.request
        if not isinstance(flow.client_conn.proxy_mode, UpstreamMode) or request.scheme != "http":
            return
        if (variable("HTTP_PROXY") or variable("ALL_PROXY")) and not proxy_bypass(f"{request.host}:{request.port}"):
            return
        flow.server_conn = Server(address=(request.host, request.port))
        request.authority = ""
        request.headers.pop("proxy-authorization", None)
