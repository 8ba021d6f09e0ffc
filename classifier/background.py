"""OpenAI's background responses: the reply to the call only names it, and a later poll brings its usage."""

import re
from collections import OrderedDict

from msgspec.structs import replace

from classifier.call import Call
from classifier.values import Exchange

_MAX_WAITING, _MAX_WAITING_BYTES = 1000, 64 * 2**20
_POLL = re.compile(r"/responses/([^/]+)/?$")


class BackgroundCalls:
    def __init__(self) -> None:
        self._waiting: OrderedDict[str, Exchange] = OrderedDict()  # by the response's id
        self._bytes = 0

    def note(self, call: Call) -> None:
        if call.request.body.get("background") is not True or call.reply.id is None:
            return
        self._forget(call.reply.id)
        if call.reply.usage is None and not call.reply.failed:
            self._waiting[call.reply.id] = call.exchange
            self._bytes += len(call.exchange.request_body)
        while len(self._waiting) > _MAX_WAITING or self._bytes > _MAX_WAITING_BYTES:
            self._forget(next(iter(self._waiting)))

    def answered_by(self, poll: Exchange) -> Exchange | None:
        """The call that is waiting, as if the poll's reply had been its own."""
        polled = _POLL.search(poll.path)
        waiting = self._waiting.get(polled[1]) if polled else None
        if waiting is None:
            return None
        headers = poll.response_headers
        return replace(waiting, response_body=poll.response_body, response_headers=headers, ended_at=poll.ended_at)

    def _forget(self, response_id: str) -> None:
        if exchange := self._waiting.pop(response_id, None):
            self._bytes -= len(exchange.request_body)
