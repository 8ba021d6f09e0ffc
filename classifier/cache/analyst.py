"""Places each call in its conversation and explains its use of the cache."""

from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from classifier.cache.blocks import Fingerprinter
from classifier.cache.causes import Pair
from classifier.cache.diagnosis import Miss, cold_start, diagnose
from classifier.cache.hierarchy import Hierarchy
from classifier.cache.lineage import Lineage, Link, conversation_of
from classifier.cache.reuse import Reuse, SharedPrefixes, reuse_of
from classifier.cache.trace import Since, Trace, trace_of
from classifier.call import Call
from classifier.tables import Tables
from classifier.vocabulary import FORKS, TURNS, UNBILLED
from classifier.wording import duration

_SESSION_GAP_SECONDS = 1800
_MAX_UNNAMED_SESSIONS = 200


class Analysis(Struct, kw_only=True):
    trace: Trace
    previous: Trace | None = None
    miss: Miss | None = None
    reuse: Reuse
    prefix_change: str | None = None  # an edit to the cached prefix, whatever the usage says
    dropped_features: list[str] = []
    renewed_entry: bool = False
    changed: list[Trace] = []  # what a store of traces must save again


class _UnnamedSession(NamedTuple):
    id: str
    ended_at: float
    has_main: bool


class Analyst:
    def __init__(self, tables: Tables, key: bytes) -> None:
        self.hasher = Fingerprinter(key)
        self.tables = tables
        self._lineage = Lineage()
        self._hierarchy = Hierarchy(self.hasher)
        self._prefixes = SharedPrefixes()
        self._unnamed_sessions: dict[tuple[str, str | None], _UnnamedSession] = {}

    def recall(self, trace: Trace) -> None:
        """Takes in a trace from an earlier or a parallel run."""
        self._lineage.memory.add(trace)
        self._prefixes.use(trace)

    def analyse(self, call_id: str, call: Call) -> Analysis:
        named = self._lineage.named(call.request.parent_id)
        trace = trace_of(call_id, call, self.tables.cache_rules(call.model), self.hasher, named)
        has_prompt = bool(call.request.body) and trace.kind not in UNBILLED
        link = self._lineage.link(trace, named) if has_prompt else None
        session_id = call.identity.session or self._infer_session(trace, link)
        trace = replace(trace, conversation_id=conversation_of(trace, link), session_id=session_id)
        trace = replace(trace, place=self._hierarchy.place(trace, call, link.previous if link else None))
        self._hierarchy.note_delegations(trace, call)
        if not has_prompt:
            return Analysis(trace=trace, reuse=Reuse())
        analysis = self.explain(trace, link, call.reply.diagnosis)
        if trace.usage or call.outcome == "ok":  # a refused request leaves the cache as it was
            analysis.changed = self._lineage.remember(trace, link)
        return analysis

    def explain(self, trace: Trace, link: Link | None, provider_reason: str | None) -> Analysis:
        rules = self.tables.cache_rules(trace.model)
        pair = Pair(link, trace, rules, self.hasher) if link else None
        if pair and pair.before.usage and (pair.before.kind != "prewarm" or pair.before.blocks):
            miss = diagnose(pair, provider_reason)
        else:
            miss = cold_start(
                trace, self._lineage.memory.latest("harness", trace.harness, trace.kind), rules, self.hasher
            )
        analysis = Analysis(trace=trace, miss=miss, reuse=reuse_of(trace, pair, miss, self._prefixes))
        if trace.usage and not trace.is_ping:
            self._prefixes.use(trace)
        if pair:
            analysis.previous = pair.before
            analysis.prefix_change = change.detail if (change := pair.change) else None
            analysis.dropped_features = _dropped_features(pair)
            analysis.renewed_entry = _renews_entry(pair, miss)
            if analysis.renewed_entry:
                _renew(pair.before.since, trace)
        return analysis

    def _infer_session(self, trace: Trace, link: Link | None) -> str:
        """For a client that sends none. An agent's next main conversation, or a long silence, starts one."""
        client = trace.harness, trace.run_id
        last = self._unnamed_sessions.pop(client, None)
        starts_anew = last and last.has_main and trace.kind == "main" and trace.harness != "unknown"
        if link and trace.kind in (*TURNS, *FORKS):
            session = link.previous.session_id
        elif last and not starts_anew and abs(trace.started_at - last.ended_at) < _SESSION_GAP_SECONDS:
            session = last.id
        else:
            session = trace.id
        has_main = trace.kind == "main" or (last is not None and last.id == session and last.has_main)
        self._unnamed_sessions[client] = _UnnamedSession(session, trace.ended_at, has_main)
        if len(self._unnamed_sessions) > _MAX_UNNAMED_SESSIONS:
            del self._unnamed_sessions[next(iter(self._unnamed_sessions))]
        return session


def _renews_entry(pair: Pair, miss: Miss | None) -> bool:
    """Whether the request read its predecessor's entry, or wrote the very same one again after it had expired."""
    if miss:
        return miss.is_only("ttl_expired") and _rewrites_entry(pair)
    return bool(pair.after.usage and pair.after.usage.read) and pair.after.model == pair.before.model


def _rewrites_entry(pair: Pair) -> bool:
    """A fork that marks only its own instruction leaves nothing that the next turn could read."""
    start, after = pair.before.cached_blocks, pair.after
    return not after.needs_markers or any(
        marker.index + 1 >= start and all(block.role == "assistant" for block in after.blocks[start : marker.index + 1])
        for marker in after.markers
    )


def _renew(entry: Since, reader: Trace) -> None:
    entry.used_at = max(entry.used_at, reader.started_at)
    if not reader.is_ping:
        entry.needed_at = entry.used_at


def _dropped_features(pair: Pair) -> list[str]:
    before, after = pair.before, pair.after
    if before.kind == after.kind and after.markers and after.ttl_seconds < before.ttl_seconds:
        return [*pair.dropped_betas, f"the {duration(before.ttl_seconds)} TTL"]
    return pair.dropped_betas if before.betas != after.betas else []
