"""The conversations most worth looking at, call by call."""

from msgspec import Struct
from msgspec.structs import replace

from classifier.cache.layout import layout_of
from classifier.vocabulary import FORKS, TURNS
from ledger.entries import Entry, entry_after
from ledger.queries.calls import Calls
from ledger.queries.request import StoredPrompt, blocks_of, stored_prompts
from ledger.row import Row

MAX_CONVERSATIONS = 12
MAX_CALLS = 400  # the last of each
_MAX_NEIGHBOURS = 3000
_MAX_ALIVE = 8


class Step(Struct, frozen=True):
    call: Row
    prompt: StoredPrompt | None
    alive: list[Entry]  # of each conversation in its session, as it was sent


class Timeline(Struct, frozen=True):
    id: str
    requests: int
    cost_usd: float | None
    wasted_usd: float
    steps: list[Step] = []


def timelines(calls: Calls) -> list[Timeline]:
    """Those that wasted most, then those that cost most."""
    chosen = calls.rows(
        Timeline,
        f"""SELECT conversation_id AS id, count(*) AS requests, sum(cost_usd) AS cost_usd,
                   coalesce(sum(wasted_usd), 0) AS wasted_usd
            FROM calls WHERE kind IN {(*TURNS, *FORKS)} AND conversation_id IS NOT NULL AND started_at IS NOT NULL
            GROUP BY 1 ORDER BY wasted_usd DESC, cost_usd DESC NULLS LAST LIMIT {MAX_CONVERSATIONS}""",
    )
    return [replace(it, steps=_steps(calls, it.id)) for it in chosen]


def _steps(calls: Calls, conversation_id: str) -> list[Step]:
    query = f"FROM calls WHERE conversation_id = $id ORDER BY started_at DESC LIMIT {MAX_CALLS}"
    rows = list(calls.whole_rows(query, id=conversation_id))[::-1]
    stored, alive = stored_prompts(calls, conversation_id), _alive(calls, rows)
    steps = []
    for row in rows:
        prompt = stored.get(row.id)
        if prompt and prompt.base_id and prompt.base_id not in alive:  # its base is not shown
            prompt = replace(prompt, base_id=None, kept=[], blocks=layout_of((), blocks_of(row.id, stored)).blocks)
        steps.append(Step(row, prompt, alive[row.id]))
    return steps


def _alive(calls: Calls, rows: list[Row]) -> dict[str, list[Entry]]:
    neighbours = calls.whole_rows(
        f"""SELECT id, started_at, conversation_id, kind, uncached_tokens, cache_read_tokens, cache_write_tokens,
                   ttl_seconds, renewed_entry
            FROM requests WHERE session_id = $session AND started_at BETWEEN $first - INTERVAL 1 HOUR AND $last
            ORDER BY started_at DESC LIMIT {_MAX_NEIGHBOURS}""",
        session=rows[-1].session_id,
        first=rows[0].started_at,
        last=rows[-1].started_at,
    )
    entries: dict[str | None, Entry] = {}
    alive: dict[str, list[Entry]] = {row.id: [] for row in rows}
    for row in reversed(list(neighbours)):
        if row.id in alive:
            alive[row.id] = [it for it in entries.values() if it.tokens and it.seconds_left(row.started)][-_MAX_ALIVE:]
        if entry := entry_after(row, entries.pop(row.conversation_id, None)):
            entries[row.conversation_id] = entry
    return alive
