"""The conversations most worth looking at, call by call."""

import msgspec

from classifier.vocabulary import FORKS, TURNS
from ledger.findings.calls import Calls, Record
from ledger.findings.request import blocks_of, stored_prompts

MAX_CONVERSATIONS = 12
MAX_CALLS = 400  # the last of each
_MAX_NEIGHBOURS = 3000
_MAX_ALIVE = 8


def timelines(calls: Calls) -> list[Record]:
    """Those that wasted most, then those that cost most."""
    chosen = calls.rows(
        f"""SELECT conversation_id AS id, count(*) AS requests, sum(cost_usd) AS cost_usd,
                   coalesce(sum(wasted_usd), 0) AS wasted_usd
            FROM calls WHERE kind IN {(*TURNS, *FORKS)} GROUP BY 1
            ORDER BY wasted_usd DESC, cost_usd DESC NULLS LAST LIMIT {MAX_CONVERSATIONS}"""
    )
    return [conversation | _timeline(calls, conversation["id"]) for conversation in chosen if conversation["id"]]


def _timeline(calls: Calls, conversation_id: str) -> Record:
    turns = calls.rows(
        f"""SELECT id, session_id, started_at, harness, kind, model, uncached_tokens, cache_read_tokens,
                   cache_write_tokens, output_tokens, cost_usd, idle_seconds, miss_cause, miss_detail,
                   lost_tokens, wasted_usd
            FROM calls WHERE conversation_id = $id ORDER BY started_at DESC LIMIT {MAX_CALLS}""",
        id=conversation_id,
    )[::-1]
    stored, shown = stored_prompts(calls, conversation_id), {turn["id"] for turn in turns}
    for turn, alive in zip(turns, _alive(calls, turns), strict=True):
        turn["alive"], turn["prompt"] = alive, stored.get(turn["id"])
        if turn["prompt"] and turn["prompt"]["base_id"] not in (*shown, None):  # then it must stand alone
            blocks = [
                {"position": i} | msgspec.structs.asdict(it) for i, it in enumerate(blocks_of(turn["id"], stored))
            ]
            turn["prompt"] = turn["prompt"] | {"base_id": None, "kept": [], "blocks": blocks}
    return {"turns": turns}


def _alive(calls: Calls, turns: list[Record]) -> list[list[Record]]:
    """For each call, the longest entry of each conversation in its session that had not yet expired."""
    uses = calls.rows(
        f"""SELECT id, conversation_id, kind, epoch(started_at) AS at_seconds, ttl_seconds,
                   cache_read_tokens + cache_write_tokens AS tokens
            FROM requests WHERE session_id = $session AND started_at BETWEEN $first - INTERVAL 1 HOUR AND $last
            ORDER BY started_at DESC LIMIT {_MAX_NEIGHBOURS}""",
        session=turns[-1]["session_id"],
        first=turns[0]["started_at"],
        last=turns[-1]["started_at"],
    )
    entries: dict[str, Record] = {}
    alive: dict[str, list[Record]] = {turn["id"]: [] for turn in turns}
    for use in reversed(uses):
        now = use["at_seconds"]
        if use["id"] in alive:
            entries = {key: it for key, it in entries.items() if it["at_seconds"] + it["ttl_seconds"] >= now}
            alive[use["id"]] = [
                {key: it[key] for key in ("conversation_id", "kind", "tokens")}
                | {"seconds_left": it["at_seconds"] + it["ttl_seconds"] - now}
                for it in list(entries.values())[-_MAX_ALIVE:]
            ]
        if use["tokens"] and use["ttl_seconds"]:
            earlier = entries.pop(use["conversation_id"], None)
            entries[use["conversation_id"]] = earlier | {"at_seconds": now} if earlier and use["kind"] in FORKS else use
    return list(alive.values())
