"""Behind a corporate proxy, sends a request direct when the user's own settings would have."""

from urllib.request import proxy_bypass

from mitmproxy import http
from mitmproxy.connection import Server
from mitmproxy.proxy.mode_specs import UpstreamMode

from scripts.launch.environment import variable


class Route:
    def request(self, flow: http.HTTPFlow) -> None:
        request = flow.request
        if not isinstance(flow.client_conn.proxy_mode, UpstreamMode):
            return
        proxied = variable(f"{request.scheme.upper()}_PROXY") or variable("ALL_PROXY")
        if proxied and not proxy_bypass(f"{request.host}:{request.port}"):
            return
        flow.server_conn = Server(address=(request.host, request.port))
        request.headers.pop("proxy-authorization", None)
        if not request.is_http2:
            request.authority = ""
