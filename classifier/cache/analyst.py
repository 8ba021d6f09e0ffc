"""Places each call in its conversation and explains its use of the cache."""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from classifier.cache.blocks import Fingerprinter
from classifier.cache.causes import Pair
from classifier.cache.diagnosis import Miss, already_written, cold_start, diagnose
from classifier.cache.hierarchy import Hierarchy
from classifier.cache.lineage import Lineage, Link, conversation_of, is_next_turn
from classifier.cache.logged import Log
from classifier.cache.memory import Archive, Memory, anchor_keys, predecessor_keys
from classifier.cache.prediction import as_predicted, with_prediction
from classifier.cache.reuse import Reuse, SharedPrefixes, reuse_of
from classifier.cache.siblings import Sibling, closest, is_opening, may_share, missed_sharing, shareable
from classifier.cache.sketch import Sketcher
from classifier.cache.trace import Since, Trace, trace_of
from classifier.call import Call
from classifier.carry.context import Step
from classifier.carry.live import step_of
from classifier.tables import Tables
from classifier.vocabulary import FORKS, TURNS, UNBILLED
from classifier.wording import duration

_SIBLINGS_COMPARED = 3
_SESSION_GAP_SECONDS = 1800
_MAX_UNNAMED_SESSIONS = 200


class Analysis(Struct, kw_only=True):
    trace: Trace
    previous: Trace | None = None
    miss: Miss | None = None
    step: Step | None = None
    predicted_miss: Miss | None = None
    sibling: Trace | None = None  # the call of another conversation that it was compared with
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
    def __init__(self, tables: Tables, key: bytes, archive: Archive | None = None) -> None:
        self.hasher = Fingerprinter(key)
        self.tables = tables
        self._memory = Memory(archive)
        self._lineage = Lineage(self._memory)
        self._hierarchy = Hierarchy(self.hasher)
        self._sketcher = Sketcher(self.hasher)
        self._prefixes = SharedPrefixes()
        self._unnamed_sessions: dict[tuple[str, str | None], _UnnamedSession] = {}

    def analyse(self, call_id: str, call: Call) -> Analysis:
        named, rules = self._named(call), self.tables.cache_rules(call.model)
        trace = trace_of(call_id, call, rules, self.hasher, named)
        has_prompt = bool(call.request.body) and trace.kind not in UNBILLED
        link = self._link(trace, named) if has_prompt else None
        session_id = call.identity.session or self._infer_session(trace, link)
        trace = replace(trace, conversation_id=conversation_of(trace, link), session_id=session_id)
        trace = replace(trace, place=self._hierarchy.place(trace, call, link.previous if link else None))
        self._hierarchy.note_delegations(trace, call)
        if not has_prompt:
            return Analysis(trace=trace, reuse=Reuse())
        siblings, earlier = [], [link.previous] if link else []
        if is_opening(trace, link):
            trace = replace(trace, sketch=self._sketcher.sketch(trace, shareable(trace, call.request.parts)))
            siblings = self._siblings(trace, call)
        elif link and trace.kind in TURNS:
            trace = replace(trace, sketch=link.previous.sketch)
        trace = with_prediction(trace, earlier + [it.trace for it in siblings], rules)
        step = step_of(trace, link.previous if link else None, call, self.hasher.label)
        trace = replace(trace, context=step.context if step else None)
        sibling = closest(siblings)
        analysis = self.explain(
            trace, link, call.reply.diagnosis, sibling=sibling, has_unknown_past=self._has_unknown_past(trace, call)
        )
        analysis.step = step
        analysis.predicted_miss = self._predicted_miss(trace, link, sibling)
        if trace.usage or call.outcome == "ok":  # a refused request leaves the cache as it was
            analysis.changed = self._lineage.remember(trace, link)
        return analysis

    def explain(
        self,
        trace: Trace,
        link: Link | None,
        provider_reason: str | None,
        log: Log | None = None,
        sibling: Sibling | None = None,
        has_unknown_past: bool = False,
    ) -> Analysis:
        rules = self.tables.cache_rules(trace.model)
        pair = Pair(link, trace, rules, self.hasher) if link else None
        if trace.is_routed or (pair and pair.before.is_routed):
            miss = _beside_a_route(trace)
        elif sibling and (miss := missed_sharing(sibling, trace, rules, self.hasher)):
            _note_writes_of_fix(sibling.trace, trace, miss)
        elif pair and pair.before.usage and (pair.before.kind != "prewarm" or pair.before.blocks):
            if miss := diagnose(pair, provider_reason, log):
                _note_writes_of_fix(pair.before, trace, miss)
        else:
            miss = cold_start(trace, has_unknown_past and pair is None)
        analysis = Analysis(trace=trace, miss=miss, reuse=reuse_of(trace, pair, miss, self._prefixes))
        analysis.sibling = sibling.trace if sibling else None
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

    def _predicted_miss(self, trace: Trace, link: Link | None, sibling: Sibling | None) -> Miss | None:
        rules, trace = self.tables.cache_rules(trace.model), as_predicted(trace)
        if trace.is_routed or (link and link.previous.is_routed):
            return _beside_a_route(trace)
        if sibling and (miss := missed_sharing(sibling, trace, rules, self.hasher)):
            return miss
        if link is None:
            return cold_start(trace, has_unknown_past=False)
        return diagnose(Pair(replace(link, previous=as_predicted(link.previous)), trace, rules, self.hasher))

    def _named(self, call: Call) -> Trace | None:
        name = call.request.conversation or call.request.parent_id
        if name and (call.request.conversation or not self._lineage.named(name)):
            self._restore([("reply", name)])
        return self._lineage.named(name)

    def _link(self, trace: Trace, named: Trace | None) -> Link | None:
        link = self._lineage.link(trace, named)
        if not is_next_turn(trace, link) and self._restore(predecessor_keys(trace, {trace.kind, *TURNS})):
            return self._lineage.link(trace, named)
        return link

    def _siblings(self, trace: Trace, call: Call) -> list[Sibling]:
        """The calls of other conversations, still warm, that have most in common with it."""
        keys = anchor_keys(trace)
        candidates = [it for key in keys for it in self._memory.find(*key)] + self._restore(keys)
        warm = [it for it in dict.fromkeys(candidates) if it.is_warm_at(trace.started_at) and may_share(it, trace)]
        anchors = set(trace.sketch.anchors if trace.sketch else ())
        warm.sort(key=lambda it: (len(anchors.intersection(it.sketch.anchors if it.sketch else ())), it.started_at))
        parts = shareable(trace, call.request.parts)
        return [Sibling(it, self._sketcher.overlap(trace, parts, it)) for it in warm[-_SIBLINGS_COMPARED:]]

    def _restore(self, keys: Iterable[Hashable]) -> list[Trace]:
        restored = self._memory.restore(keys)
        for trace in restored:
            self._prefixes.use(trace)
        return restored

    def _has_unknown_past(self, trace: Trace, call: Call) -> bool:
        """Replies in a prompt can be examples, so it takes some further sign that a request came before."""
        archive = self._memory.archive
        may_be_lost = (archive and archive.has_lost_some) or call.exchange.source in ("capture", "har")
        return trace.kind in TURNS and (trace.has_gaps or (trace.turns > 0 and bool(trace.thread or may_be_lost)))

    def _infer_session(self, trace: Trace, link: Link | None) -> str:
        """For a client that sends none. An agent's next main conversation, or a long silence, starts one."""
        client = trace.harness, trace.run_id
        last = self._unnamed_sessions.pop(client, None)
        starts_anew = last and last.has_main and trace.kind == "main" and trace.is_agent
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


def _beside_a_route(trace: Trace) -> Miss | None:
    """A conversation that falls back is new to the provider."""
    return None if trace.is_routed else cold_start(trace, has_unknown_past=False)


def _note_writes_of_fix(before: Trace, trace: Trace, miss: Miss) -> None:
    read = (trace.usage and trace.usage.read) or 0
    reusable = read + miss.lost_tokens - miss.new_tokens
    trace.since.cached_if_fixed = min(already_written(before), reusable) + max(0, miss.fix_write_tokens)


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
