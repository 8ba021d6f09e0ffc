"""Lists each turn of an LLM WebSocket as a flow of its own, so that it has a marker, a comment and views.

These flows are only for show. Their method is no HTTP method, so nothing takes them for calls, even in a saved
capture. They have none of the socket's headers, so replaying one spends nothing.
"""

from mitmproxy import ctx, http

from addons.flows import TURN_OF, is_turn
from addons.record import Record
from classifier.values import Exchange
from ledger.row import row_id


class TurnFlows:
    name = "cacheprof_turnflows"

    def __init__(self, record: Record) -> None:
        self._record = record

    def running(self) -> None:
        if ctx.master.addons.get("view") is not None:
            self._record.turn_listener = self._add

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        """A saved turn, with the user's notes, takes the place of the one that we have just made from its socket."""
        view = ctx.master.addons.get("view") if is_turn(flow) else None
        if view is not None and (made := view.get_by_id(flow.id)) not in (None, flow):
            view.remove([made])

    def _add(self, turn: Exchange) -> None:
        view = ctx.master.addons.get("view")
        if isinstance(socket := view.get_by_id(turn.flow_id), http.HTTPFlow):
            view.add([_flow_of(turn, socket)])  # which does nothing if the saved one is there already


def _flow_of(turn: Exchange, socket: http.HTTPFlow) -> http.HTTPFlow:
    flow = http.HTTPFlow(socket.client_conn, socket.server_conn, live=False)
    flow.id, flow.timestamp_created = row_id(turn.flow_id, turn.turn), turn.started_at
    flow.metadata[TURN_OF] = socket.id
    url = socket.request.pretty_url.partition("?")[0]
    flow.request = http.Request.make("TURN", url, turn.request_body, [(b"content-type", b"application/json")])
    flow.request.timestamp_start = flow.request.timestamp_end = turn.started_at
    flow.response = http.Response.make(
        turn.status or 200, turn.response_body, [(b"content-type", b"text/event-stream")]
    )
    flow.response.timestamp_start, flow.response.timestamp_end = turn.first_byte_at or turn.ended_at, turn.ended_at
    return flow
