"""Builds mitmproxy's flows without a proxy, with a simulated provider and clock."""

from mitmproxy import http, io
from mitmproxy.test import tflow
from mitmproxy.websocket import WebSocketData, WebSocketMessage

from scripts.simulator.provider import CLOCK_HEADER, Provider
from tests.support.lab import START, as_bytes


class Capture:
    """A line for the simulator's agent."""

    def __init__(self):
        self.flows, self.provider, self.now = [], Provider(), START

    def send(self, path, headers, body):
        response = self.provider.respond(path, headers | {CLOCK_HEADER: str(self.now)}, as_bytes(body))
        return self.add(path, body, b"".join(response.chunks), headers).response.content

    def wait(self, seconds):
        self.now += seconds

    def add(self, path, request, reply, headers=None, status=200):
        host = "api.anthropic.com" if "messages" in path else "api.openai.com"
        flow = tflow.tflow(
            req=http.Request.make("POST", f"https://{host}{path}", as_bytes(request), headers or {}),
            resp=http.Response.make(status, as_bytes(reply)),
            live=False,
        )
        flow.timestamp_created = flow.request.timestamp_start = flow.request.timestamp_end = self.now
        flow.response.timestamp_start, flow.response.timestamp_end = self.now + 0.5, self.now + 1
        self.flows.append(flow)
        self.wait(1)
        return flow

    def socket(self, turns):
        """Each turn is the fields of a request, and continues the one before it."""
        flow = self.add("/v1/responses", b"", b"", {"authorization": "Bearer secret"}, status=101)
        flow.request.method, flow.websocket = "GET", WebSocketData()
        parent = {}
        for fields in turns:
            request = {"type": "response.create", "model": "gpt-5.5"} | parent | fields
            served = self.provider.serve("/responses", {CLOCK_HEADER: str(self.now)}, request)
            parent = {"previous_response_id": served.whole["id"]}
            for event in (request, *served.events):
                flow.websocket.messages.append(WebSocketMessage(1, event is request, as_bytes(event), self.now))
                self.wait(0.25)
        flow.websocket.timestamp_end = self.now
        return flow

    def save(self, path):
        with path.open("wb") as file:
            for flow in self.flows:
                io.FlowWriter(file).add(flow)
