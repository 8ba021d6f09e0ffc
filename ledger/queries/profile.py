"""The whole bill, by the piece of context that caused it. ledger/storage/carry.sql does the charging."""

from datetime import datetime

from msgspec import Struct, field

from ledger.queries.calls import Calls
from ledger.queries.sessions import costliest_sessions
from ledger.queries.totals import extent
from ledger.storage.schema import CARRY

UNATTRIBUTED = "[not attributed]"
NO_SESSION = "[no session]"
_ROUNDING_USD = 1e-7
PART_NAMES = {
    "tools": "tool definitions",
    "system": "system prompt",
    "opening": "opening prompt",
    "memory": "memory files",
    "skill_list": "list of skills",
    "skill": "skills' text",
    "user": "your messages",
    "reminder": "reminders",
    "assistant": "replies",
    "tool_use": "tool calls",
    "tool_result": "tool results",
    "unlogged": "not in the transcript",
    "unattributed": "not attributed",
}
_PART = "CASE part {} ELSE replace(part, '_', ' ') END".format(
    " ".join(f"""WHEN '{part}' THEN '{name.replace("'", "''")}'""" for part, name in PART_NAMES.items())
)
# For each grouping, the column that it goes by and the name of what has nothing there.
GROUPINGS = {
    "prompt": ("user_prompt_id", _PART),
    "agent": ("agent_id", "'main conversation'"),
    "tool": ("tool", _PART),
    "server": ("server", "if(tool IS NULL, 'not a tool', 'built-in tools')"),
    "file": ("file", "'not a file'"),
    "skill": ("skill", "'not a skill'"),
    "part": (_PART, "''"),
}
# What is not attributed is not known to be either added or carried.
_SUMS = """sum(cost_usd) AS cost_usd, sum(if(part = 'unattributed', 0, added_usd)) AS added_usd,
           sum(carried_usd) AS carried_usd"""


class Share(Struct, kw_only=True):
    """`name` starts as `id`, which for a prompt, an agent, a file or a skill says little. See ledger/names.py."""

    name: str
    id: str | None = None
    cost_usd: float
    added_usd: float = 0.0  # to produce it and send it once
    carried_usd: float = 0.0  # on the calls after that
    opening_tokens: int = 0  # of its definitions, its line in a list, or its text as a memory file
    uses: int = 0
    carried_calls: int = 0
    agent_type: str | None = None
    session_id: str | None = None  # where it cost most
    started_at: datetime | None = None


class Node(Struct, kw_only=True):
    level: str  # session, prompt, agent, or part for what one of them added
    name: str
    id: str | None = None
    cost_usd: float = 0.0
    added_usd: float = 0.0
    carried_usd: float = 0.0
    started_at: datetime | None = None
    note: str | None = None  # a session's project, or a subagent's type
    children: list["Node"] = field(default_factory=list)


class Origin(Struct, frozen=True):
    """A call that added to a share, and what that has cost since."""

    request_id: str
    session_id: str | None
    started_at: datetime | None
    tokens: int
    cost_usd: float


def _share_name(by: str) -> str:
    column, otherwise = GROUPINGS[by]
    return f"coalesce({column}, '[' || if(part = 'unattributed', {_PART}, {otherwise}) || ']')"


def origins(calls: Calls, by: str, name: str, most: int) -> list[Origin]:
    """Of the share with this name. The costliest come first."""
    return calls.rows(
        Origin,
        f"""SELECT it.*, session_id, started_at
            FROM (SELECT request_id, sum(tokens) AS tokens, sum(cost_usd) AS cost_usd FROM ({CARRY})
                  WHERE {_share_name(by)} = $name GROUP BY 1 ORDER BY cost_usd DESC LIMIT {most}) it
            JOIN requests ON id = request_id ORDER BY it.cost_usd DESC""",
        name=name,
    )


def shares(calls: Calls, by: str) -> list[Share]:
    """The costliest first. They add up to the bill."""
    column = GROUPINGS[by][0]
    timed = column if by in ("prompt", "agent") else "NULL::VARCHAR"
    calls.keep_by_session(
        "by_segment",
        f"""SELECT {column} AS id, {_share_name(by)} AS name, {_SUMS},
                   sum(tokens) FILTER (part IN ('tools', 'skill_list', 'memory')) AS opening_tokens,
                   count(*) FILTER (part = 'tool_use' AND segment_id IS NULL) AS replies, max(calls) AS calls,
                   list(hash(call_id)) FILTER (part = 'tool_result' AND call_id IS NOT NULL AND NOT is_kept) AS results,
                   any_value(session_id) AS session_id, any_value(agent_type) AS agent_type
            FROM ({CARRY}) GROUP BY 1, 2, segment_id, conversation_id""",
    )
    found = calls.rows(
        Share,
        f"""FROM (SELECT id, name, sum(COLUMNS('_usd$')), coalesce(median(opening_tokens), 0)::BIGINT AS opening_tokens,
                         greatest(sum(replies), list_unique(flatten(list(results)))) AS uses,
                         sum(calls) AS carried_calls, arg_max(session_id, cost_usd) AS session_id,
                         {"any_value(agent_type)" if by == "agent" else "NULL"} AS agent_type
                  FROM by_segment GROUP BY ALL)
            LEFT JOIN (SELECT {timed} AS id, min(started_at) AS started_at FROM calls GROUP BY 1) USING (id)
            ORDER BY cost_usd DESC, name""",
    )
    found = [it for it in found if it.cost_usd > 0]
    if (rest := _rest(calls, sum(it.cost_usd for it in found))) > 0:
        known = next((it for it in found if it.name == UNATTRIBUTED), None)
        if known is None:
            found.append(known := Share(name=UNATTRIBUTED, cost_usd=0))
        known.cost_usd += rest
    return found


class _Leaf(Struct, frozen=True):
    session_id: str | None
    user_prompt_id: str | None
    agent_id: str | None
    agent_type: str | None
    name: str
    cost_usd: float
    added_usd: float
    carried_usd: float


class _Start(Struct, frozen=True):
    id: str
    started_at: datetime | None
    project: str | None


class ChargedPiece(Struct, frozen=True):
    """What one call added to the context, or produced, and what that has cost since."""

    request_id: str
    part: str
    tool: str | None
    named: str | None  # the hash of a file or a skill
    tokens: int
    calls: int
    cost_usd: float


def pieces(calls: Calls, request_ids: list[str]) -> list[ChargedPiece]:
    """The costliest first. `calls` must hold the later calls of their sessions too."""
    return calls.rows(
        ChargedPiece,
        f"""SELECT request_id, {_PART} AS part, tool, coalesce(file, skill) AS named, sum(tokens) AS tokens,
                   max(calls) AS calls, sum(cost_usd) AS cost_usd
            FROM ({CARRY}) WHERE request_id IN (SELECT unnest($ids::VARCHAR[])) AND NOT is_kept
            GROUP BY 1, 2, 3, 4 HAVING sum(cost_usd) > 0 ORDER BY cost_usd DESC""",
        ids=request_ids,
    )


def tree(calls: Calls, most_sessions: int | None = None) -> list[Node]:
    """Sessions, their prompts, those prompts' subagents, and what each added. The costliest come first."""
    if most_sessions:
        calls = calls.among("session_id", (it.id for it in costliest_sessions(calls, most_sessions)))
    calls.keep_by_session(
        "leaves",
        f"""SELECT session_id, user_prompt_id, agent_id, any_value(agent_type) AS agent_type,
                   CASE WHEN tool IS NULL OR part = 'tools' THEN {_PART} ELSE tool END AS name, {_SUMS}
            FROM ({CARRY}) GROUP BY 1, 2, 3, 5 HAVING sum(cost_usd) > 0""",
    )
    leaves = calls.rows(_Leaf, "FROM leaves")
    query = """SELECT id, min(started_at) AS started_at, any_value(project) AS project
               FROM (SELECT unnest([session_id, user_prompt_id, agent_id]) AS id, started_at, project FROM calls)
               WHERE id IS NOT NULL GROUP BY 1"""
    starts = {it.id: it for it in calls.rows(_Start, query)}
    root, nodes = Node(level="", name=""), dict[tuple[str | None, ...], Node]()
    for leaf in leaves:
        parent, path = root, tuple[str | None, ...]()
        levels = (
            ("session", leaf.session_id or NO_SESSION),
            ("prompt", leaf.user_prompt_id),
            ("agent", leaf.agent_id),
        )
        for level, key in (*levels, ("part", leaf.name)):
            path += (key,)
            if key is None:
                continue
            if path not in nodes:
                nodes[path] = _node(level, key, leaf, starts.get(key))
                parent.children.append(nodes[path])
            parent = nodes[path]
            parent.cost_usd += leaf.cost_usd
            parent.added_usd += leaf.added_usd
            parent.carried_usd += leaf.carried_usd
    if (rest := _rest(calls, sum(it.cost_usd for it in leaves))) > 0:
        root.children.append(Node(level="part", name=UNATTRIBUTED, cost_usd=rest))
    for node in (root, *nodes.values()):
        node.children.sort(key=lambda it: -it.cost_usd)
    return root.children


def _node(level: str, key: str, leaf: _Leaf, start: _Start | None) -> Node:
    if level == "part":
        return Node(level=level, name=key)
    note = leaf.agent_type if level == "agent" else start.project if start and level == "session" else None
    return Node(level=level, name=key, id=key, started_at=start.started_at if start else None, note=note)


def _rest(calls: Calls, charged: float) -> float:
    """Of pieces that never reached the ledger."""
    rest = (extent(calls).cost_usd or 0) - charged
    return rest if rest > _ROUNDING_USD * max(1, charged) else 0
