"""Bare mitmproxy with streaming on: the least that any addon could cost."""

from mitmproxy import http


def responseheaders(flow: http.HTTPFlow) -> None:
    if flow.response and flow.response.status_code != 101:
        flow.response.stream = True
