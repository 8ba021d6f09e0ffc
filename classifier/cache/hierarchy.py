"""Which user prompt led to a call, which subagent made it, and which call started that subagent."""

import re
from collections import OrderedDict, deque
from contextlib import suppress

from msgspec import Struct

from classifier.cache.blocks import Fingerprinter
from classifier.cache.trace import Place, Trace
from classifier.call import Call
from classifier.framing import parse
from classifier.json_values import obj
from classifier.values import Unreadable
from classifier.vocabulary import FORKS

_STARTS_AN_AGENT = re.compile(r"(?i)(^|_)(sub)?agent$|^(new_)?task$|^delegate|^generalist$|_investigator$")
_MAX_SESSIONS = 1000
_MAX_UNCLAIMED = 64  # in one session


class _Delegation(Struct, frozen=True):
    """A tool call that asks for a subagent."""

    parent: Trace
    tasks: set[int]  # the digests that its arguments would have as the subagent's first message


class _Session(Struct):
    unclaimed: deque[_Delegation]
    user_prompt_id: str | None = None


class Hierarchy:
    def __init__(self, hasher: Fingerprinter) -> None:
        self._hasher = hasher
        self._sessions: OrderedDict[str, _Session] = OrderedDict()

    def place(self, trace: Trace, call: Call, previous: Trace | None) -> Place:
        """What the agent's headers say comes first. The rest is read from the content."""
        identity, session = call.identity, self._session(trace.session_id)
        inherited = previous.place if previous and previous.conversation_id == trace.conversation_id else Place()
        agent_id = identity.agent if identity.agent != identity.session else None
        if trace.kind == "main":
            is_repeat = previous is not None and previous.digests == trace.digests
            own_prompt = trace.id if identity.is_prompt and not is_repeat else inherited.user_prompt_id
            session.user_prompt_id = identity.user_prompt or own_prompt
            return Place(session.user_prompt_id, agent_id)
        if trace.kind == "subagent":
            agent_id = agent_id or trace.conversation_id
            if inherited.parent_request_id is None and (parent := self._claim_parent(trace, session)):
                inherited = Place(parent.place.user_prompt_id, parent_request_id=parent.id)
        elif trace.kind in FORKS:
            agent_id = agent_id or inherited.agent_id
        user_prompt_id = identity.user_prompt or inherited.user_prompt_id or session.user_prompt_id
        return Place(user_prompt_id, agent_id, inherited.parent_request_id)

    def note_delegations(self, trace: Trace, call: Call) -> None:
        for tool_call in call.reply.tool_calls():
            if _STARTS_AN_AGENT.search(tool_call.name or ""):
                tasks = {self._hasher.digest("user", text) for text in _texts_in(tool_call.text)}
                self._session(trace.session_id).unclaimed.append(_Delegation(trace, tasks))

    def _claim_parent(self, trace: Trace, session: _Session) -> Trace | None:
        """The call that worded this subagent's task, or else the last one that is still waiting for a subagent."""
        earlier = [it for it in session.unclaimed if it.parent.started_at <= trace.started_at]
        worded = [it for it in earlier if not it.tasks.isdisjoint(trace.history)]
        if not earlier or (not worded and trace.turns > 0 and trace.agent_type != "fork"):
            return None
        chosen = (worded or earlier)[-1]
        session.unclaimed.remove(chosen)
        return chosen.parent

    def _session(self, session_id: str) -> _Session:
        session = self._sessions.pop(session_id, None) or _Session(deque(maxlen=_MAX_UNCLAIMED))
        self._sessions[session_id] = session
        if len(self._sessions) > _MAX_SESSIONS:
            self._sessions.popitem(last=False)
        return session


def _texts_in(arguments: str) -> list[str]:
    with suppress(Unreadable):
        return [value for value in obj(parse(arguments.encode())).values() if type(value) is str]
    return []
