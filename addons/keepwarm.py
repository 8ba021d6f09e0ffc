"""The keep-warm lever: repeats an idle main conversation's last request shortly before its cache expires."""

import asyncio
import time
from collections import OrderedDict, deque
from collections.abc import Callable
from contextlib import suppress

import msgspec
from mitmproxy import ctx, http
from mitmproxy.addonmanager import Loader
from mitmproxy.utils import asyncio_utils
from msgspec import Struct

from addons import flows
from addons.options import Options, is_reloading
from addons.record import Record
from classifier.rewrites.ping import PING_AT, ping_body
from classifier.values import KEEPWARM, Rewrite, Unreadable
from ledger.rates import OUTPUT_FACTOR, Rates
from ledger.row import Row

_MAX_FLOWS = 32
_POLL_SECONDS = 0.5
_CAP_SECONDS = 24 * 3600  # the window of `keep_warm.max_usd`


class _Idle(Struct):
    """A conversation's last turn. Its credentials live here, in memory, and nowhere else."""

    flow: http.HTTPFlow
    row: Row
    rates: Rates[float]
    used_at: float
    pings: int = 0
    spent: float = 0.0
    awaited: str | None = None  # the flow id of a ping that is on its way
    reserved: float = 0.0  # the most that it can cost

    def ping_cost(self, output_tokens: int) -> float:
        uncached = (self.row.uncached_tokens or 0) + OUTPUT_FACTOR * output_tokens
        return self.rates.read_usd(self.row.cached_tokens) + self.rates.fresh_usd(uncached, 0, 0, 0)


class KeepWarm:
    name = "cacheprof_keepwarm"

    def __init__(self, options: Options, record: Record) -> None:
        self.clock: Callable[[], float] = time.time  # wall time, since the cache ages while a laptop sleeps
        # Whether the sender of a flow has left its session. Only a proxy that knows its clients can tell.
        self.has_left: Callable[[http.HTTPFlow, str | None], bool] = lambda flow, session: False
        self._options, self._record = options, record
        self._finished: OrderedDict[str, http.HTTPFlow] = OrderedDict()
        self._idle: dict[str | None, _Idle] = {}
        self._spending: deque[tuple[float, float]] = deque()  # when each ping was sent, and its cost
        self._watcher: asyncio.Task[None] | None = None

    def load(self, loader: Loader) -> None:
        loader.add_option("cacheprof_keepwarm", bool, False, "Ping an idle conversation before its cache expires.")

    def configure(self, updated: set[str]) -> None:
        wanted = ctx.options.cacheprof_keepwarm
        self._record.listen(self._learn, wanted)
        if wanted and not self._watcher:
            self._watcher = asyncio_utils.create_task(self._watch(), name="cacheprof keep-warm", keep_ref=False)
        elif not wanted:
            self._stop()

    def done(self) -> None:
        if not is_reloading():
            self._stop()

    def response(self, flow: http.HTTPFlow) -> None:
        if self._watcher and flow.live and flows.endpoint_of(flow):
            self._finished[flow.id] = flow
            if len(self._finished) > _MAX_FLOWS:
                self._finished.popitem(last=False)

    def error(self, flow: http.HTTPFlow) -> None:
        self.response(flow)  # clients often hang up on the last event

    @property
    def busy(self) -> bool:
        """Whether the outcome of a call or a ping is still to come. A simulated clock waits for that."""
        return bool(self._finished) or any(idle.awaited for idle in self._idle.values())

    def ping_due(self) -> None:
        now = self.clock()
        for key, idle in list(self._idle.items()):
            age = (now - idle.used_at) / (idle.row.ttl_seconds or 1)
            if age >= PING_AT and not idle.awaited and not (age < 1 and self._send_ping(idle)):
                del self._idle[key]

    def _can_afford(self, idle: _Idle, cost: float) -> bool:
        limits = self._options.config.keep_warm
        reserved = sum(other.reserved for other in self._idle.values() if other.awaited)
        return (
            idle.pings < limits.max_pings
            and self._spent_lately() + reserved + cost <= limits.max_usd
            and idle.spent + cost <= idle.rates.rebuild_usd(idle.row.cached_tokens, idle.row.share_1h)
        )

    def _spent_lately(self) -> float:
        while self._spending and self.clock() - self._spending[0][0] > _CAP_SECONDS:
            self._spending.popleft()
        return sum(cost for _, cost in self._spending)

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            with self._options.faults.survive("send a keep-warm ping"):
                self.ping_due()

    def _stop(self) -> None:
        if self._watcher:
            self._watcher.cancel()
        self._watcher = None
        self._idle.clear()
        self._finished.clear()

    def _learn(self, row: Row) -> None:
        flow, key = self._finished.pop(row.flow_id or "", None), row.session_id
        idle = self._idle.get(key)
        if row.rule == KEEPWARM:
            self._spending.append((row.started, row.cost_usd or 0))
            if idle and idle.awaited == row.flow_id:
                self._settle(idle, row)
        elif row.kind == "main" and flow and row.outcome == "ok" and row.rates and row.cached_tokens:
            self._idle.pop(key, None)
            if row.previous_id is None:
                self._forget_others_of(flow)
            self._idle[key] = _Idle(flow, row, row.rates, row.started)
            if len(self._idle) > _MAX_FLOWS:
                del self._idle[next(iter(self._idle))]
        elif row.kind in ("main", "compaction", "keepalive"):  # it failed, is being replaced, or the agent pings
            self._idle.pop(key, None)
        elif idle and row.renewed_entry and row.previous_id == idle.row.id:
            idle.used_at = max(idle.used_at, row.started)

    def _forget_others_of(self, flow: http.HTTPFlow) -> None:
        """An agent that starts a new conversation, as after /clear, has left the one before."""
        self._idle = {key: idle for key, idle in self._idle.items() if _sender(idle.flow) != _sender(flow)}

    def _settle(self, idle: _Idle, ping: Row) -> None:
        if ping.outcome != "ok" or ping.cache_write_tokens or not ping.cache_read_tokens:
            del self._idle[idle.row.session_id]
        idle.awaited, idle.used_at = None, ping.started
        idle.pings, idle.spent = idle.pings + 1, idle.spent + (ping.cost_usd or 0)

    def _send_ping(self, idle: _Idle) -> bool:
        if self.has_left(idle.flow, idle.row.session_id):
            return False
        try:
            outgoing = self._options.outgoing_of(idle.flow)
        except Unreadable:
            return False
        body = ping_body(outgoing.request, outgoing.path)
        if body is None or outgoing.identity.pings or self._is_talking(outgoing.identity.session):
            return False
        idle.reserved = idle.ping_cost(body["max_tokens"])
        if not self._can_afford(idle, idle.reserved):
            return False
        ping = idle.flow.copy()
        ping.request.content = msgspec.json.encode(body)
        ping.metadata = {key: value for key, value in ping.metadata.items() if key == flows.LABELS}
        ping.comment = ping.marked = ""
        flows.note_rewrite(ping, Rewrite((KEEPWARM,), flows.rewrite_of(idle.flow).original_markers))
        idle.awaited = ping.id
        ctx.master.commands.call("replay.client", [ping])
        return True

    def _is_talking(self, session: str | None) -> bool:
        """Whether the session's next turn is already under way, and has renewed the cache itself."""
        for flow in self._record.in_flight.values():
            with suppress(Unreadable):
                identity = None if flow.websocket else self._options.outgoing_of(flow).identity
                if identity and (identity.session, identity.kind) == (session, "main") and not flow.is_replay:
                    return True
        return False


def _sender(flow: http.HTTPFlow) -> object:
    return flow.metadata.get(flows.PROCESS) or flow.client_conn.id
