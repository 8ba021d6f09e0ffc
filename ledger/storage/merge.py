"""Adds rows to the ledger so that every call counts once, however often and from wherever it arrives."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Literal, NamedTuple, Self

from duckdb import DuckDBPyConnection

from ledger.storage import pruned
from ledger.storage.literals import literal_path
from ledger.storage.schema import columns

type WorkingTable = Literal["pieces", "prompts"]

_KEYS = {"pieces": "segment_id, start", "prompts": "request_id"}
_LONGEST_LINE = _BATCH_BYTES = 64 * 2**20
_RECENT_PIECES = 500_000  # more than the largest batch has

_INCOMING_REQUESTS = "SELECT COLUMNS(lambda name: name NOT IN ('prompt', 'pieces', 'undoes_prune')) FROM incoming"
_INCOMING_PIECES = """
    SELECT * EXCLUDE (segment, id) REPLACE (segment AS segment_id, id AS request_id, coalesce(start, 0) AS start)
    FROM (SELECT prompt.segment_id AS segment, id, unnest(pieces, recursive := true) FROM incoming)"""
# One call seen from two sources. Ids of replies repeat in recordings, so within a source they prove nothing.
SAME_CALL = (
    """weak.response_id = strong.response_id AND (
           weak.source = 'transcript' AND strong.source <> 'transcript'
           OR weak.source = 'har' AND strong.source IN ('proxy', 'capture')
               AND abs(epoch(weak.started_at) - epoch(strong.started_at)) < 5)""",
    f"""weak.source = 'transcript' AND strong.source <> 'transcript' AND weak.response_id IS NULL
       AND weak.uncached_tokens = strong.uncached_tokens AND weak.output_tokens = strong.output_tokens
       AND weak.cache_read_tokens = coalesce(strong.cache_read_tokens, 0)
       AND coalesce(weak.cache_write_tokens, 0) = coalesce(strong.cache_write_tokens, 0)
       AND (weak.session_id = strong.session_id
            OR weak.harness = strong.harness
               AND abs(epoch(weak.started_at) - epoch(strong.started_at)) < {pruned.NEAR_SECONDS})""",
)
# A transcript's call that came without its pieces, from an export or an earlier release, gives way to a new reading.
_IS_REREAD = """old.id = new.id AND old.source = 'transcript' AND old.session_id = new.session_id
    AND new.prompt IS NOT NULL AND old.id NOT IN (SELECT request_id FROM prompts)"""
_REREAD = f"""
    UPDATE incoming new SET tag = coalesce(old.tag, new.tag), user_label = old.user_label
    FROM requests old WHERE {_IS_REREAD};
    DELETE FROM requests old USING incoming new WHERE {_IS_REREAD}"""
# A transcript that was read while a reply or a subagent was under way.
_DROP_UNFINISHED = """
    DELETE FROM requests old USING incoming new WHERE old.id = new.id AND old.source = 'transcript'
        AND (new.output_tokens, length(coalesce(new.started_agents, [])))
            > (old.output_tokens, length(coalesce(old.started_agents, [])))"""
# A background call, whose usage came later.
_DROP_WITHOUT_USAGE = """
    DELETE FROM prompts WHERE request_id IN (SELECT id FROM incoming WHERE uncached_tokens IS NOT NULL)
        AND request_id IN (SELECT id FROM requests WHERE uncached_tokens IS NULL);
    DELETE FROM requests old USING incoming new
    WHERE old.id = new.id AND old.uncached_tokens IS NULL AND new.uncached_tokens IS NOT NULL"""
_DROP_TORN_AND_REPEATED = """
    DELETE FROM incoming WHERE rowid IN (SELECT rowid FROM incoming QUALIFY id IS NULL
        OR row_number() OVER (PARTITION BY id ORDER BY output_tokens DESC, started_at, rowid) > 1)"""
# A subagent's transcript does not name its parent, and the parent's may be read before or after it.
_LINK_SUBAGENTS = """
    UPDATE requests SET parent_request_id = parent.id,
                        user_prompt_id = coalesce(requests.user_prompt_id, parent.user_prompt_id)
    FROM (SELECT agent, arg_min(id, started_at) AS id, arg_min(user_prompt_id, started_at) AS user_prompt_id
          FROM (SELECT *, unnest(started_agents) AS agent FROM requests WHERE started_agents IS NOT NULL)
          GROUP BY agent) parent
    WHERE agent_id = agent AND parent_request_id IS NULL"""


def batches(files: list[Path]) -> Iterator[list[Path]]:
    """Groups that are small enough to load at once."""
    batch, size = [], 0
    for file in files:
        batch.append(file)
        size += file.stat().st_size
        if size >= _BATCH_BYTES or file == files[-1]:
            yield batch
            batch, size = [], 0


def load_lines(db: DuckDBPyConnection, files: list[Path]) -> int:
    """Merges inbox files. Returns how many lines were torn."""
    if not _read_lines(db, files):
        return 0
    batch = _Batch.of(db)
    with _using_up_incoming(db):
        has_prunes = batch.is_indirect and pruned.has_any(db)
        if has_prunes:
            pruned.drop_dead_segments(db)
        # Before more goes, since a call that is a repeat or was pruned may open a segment that later calls carry.
        add_missing(db, "pieces", _INCOMING_PIECES, may_repeat=_recent_pieces(db) if batch.is_live else "true")
        if has_prunes:
            pruned.drop_calls(db)
        _merge(db, batch)
    return batch.torn


def overlay_live_calls(db: DuckDBPyConnection, files: list[Path]) -> bool:
    """Makes `requests` show these inbox files too, on this connection. False if they would need a real merge."""
    if not _read_lines(db, files):
        return True
    batch = _Batch.of(db)
    if not batch.is_live:
        return False
    db.execute(_DROP_TORN_AND_REPEATED)
    db.execute(
        f"""DELETE FROM incoming WHERE id IN (SELECT id FROM requests WHERE started_at >= '{batch.earliest}');
            CREATE TEMP VIEW requests AS FROM ledger.requests UNION ALL BY NAME {_INCOMING_REQUESTS}"""
    )
    return True


def _read_lines(db: DuckDBPyConnection, files: list[Path]) -> bool:
    """Into the temporary table `incoming`, where a torn line has no id. False if the files are empty."""
    largest = max((file.stat().st_size for file in files), default=0)
    if not largest:
        return False
    prompt, piece = (
        ", ".join(f'"{name}" {kind}' for name, kind in columns(db, table).items()) for table in ("prompts", "pieces")
    )
    extras = {"prompt": f"STRUCT({prompt})", "pieces": f"STRUCT({piece})[]", "undoes_prune": "BOOLEAN"}
    db.execute(
        """CREATE OR REPLACE TEMP TABLE incoming AS FROM read_json($files, format = 'newline_delimited',
               columns = $columns, ignore_errors = true, maximum_object_size = $longest,
               hive_partitioning = false)""",
        {
            "files": [literal_path(file) for file in files],
            "columns": columns(db, "requests") | extras,
            "longest": min(_LONGEST_LINE, max(2**20, largest)),
        },
    )
    return True


@contextmanager
def _using_up_incoming(db: DuckDBPyConnection) -> Iterator[None]:
    """One transaction. After a failure, closing the connection rolls it back."""
    db.begin()
    yield
    db.commit()
    db.execute("DROP TABLE incoming")


def _recent_pieces(db: DuckDBPyConnection) -> str:
    """Live calls can repeat only a batch that came in just before, so a large ledger need not be searched."""
    [(count,)] = db.execute("SELECT count(*) FROM pieces").fetchall()
    return f"rowid >= {count - _RECENT_PIECES}"


def add_missing(db: DuckDBPyConnection, table: WorkingTable, query: str, may_repeat: str) -> None:
    """`may_repeat` is a condition on the table, for the rows that the query might bring again."""
    key, known = _KEYS[table], f"(FROM {table} WHERE {may_repeat})"
    db.execute(
        f"""INSERT INTO {table} BY NAME
            SELECT DISTINCT ON ({key}) * FROM ({query}) ANTI JOIN {known} USING ({key}) ORDER BY segment_id, {key}"""
    )


class _Batch(NamedTuple):
    earliest: datetime | None
    is_indirect: bool
    is_live: bool
    torn: int
    has_repeats: bool

    @classmethod
    def of(cls, db: DuckDBPyConnection) -> Self:
        query = """SELECT min(started_at) - INTERVAL 1 DAY, bool_or(source IN ('transcript', 'har')),
                          bool_and(source = 'proxy'), count(*) - count(id), count(id) > list_unique(list(id))
                   FROM incoming"""
        return cls(*db.execute(query).fetchall()[0])


def merge_incoming(db: DuckDBPyConnection) -> None:
    """Moves the temporary table `incoming`, which has the columns of `requests` and a `prompt`."""
    with _using_up_incoming(db):
        _merge(db, _Batch.of(db))


def _merge(db: DuckDBPyConnection, batch: _Batch) -> None:
    if batch.torn or batch.has_repeats:
        db.execute(_DROP_TORN_AND_REPEATED)
    if batch.is_indirect:
        _drop_weaker(db, "incoming", "requests")
        _drop_weaker(db, "incoming", "incoming")
        if db.execute("SELECT 1 FROM requests SEMI JOIN incoming USING (id) LIMIT 1").fetchall():
            db.execute(_REREAD)
            db.execute(_DROP_UNFINISHED)
    _settle_overlaps(db, batch)
    if not batch.is_live:  # a pruned call may have left its blocks for the calls that build on them
        db.execute("DELETE FROM prompts WHERE request_id IN (SELECT id FROM incoming WHERE prompt IS NOT NULL)")
    db.execute(
        f"""INSERT INTO requests BY NAME {_INCOMING_REQUESTS};
            INSERT INTO prompts BY NAME SELECT unnest(prompt) FROM incoming WHERE prompt IS NOT NULL"""
    )
    if batch.is_indirect:
        db.execute(_LINK_SUBAGENTS)


def _settle_overlaps(db: DuckDBPyConnection, batch: _Batch) -> None:
    """Only a transcript repeats a call under a later date, so live rows need not search the whole ledger."""
    is_bounded = batch.earliest and not batch.is_indirect
    known = f"(FROM requests WHERE started_at >= '{batch.earliest}')" if is_bounded else "requests"
    overlaps = f"SELECT 1 FROM {known} WHERE source IN ('transcript', 'har') OR id IN (SELECT id FROM incoming) LIMIT 1"
    if db.execute(overlaps).fetchall():
        db.execute(_DROP_WITHOUT_USAGE)
        db.execute(f"DELETE FROM incoming WHERE id IN (SELECT id FROM {known})")
        _drop_weaker(db, "requests", "incoming")


def _drop_weaker(db: DuckDBPyConnection, table: str, stronger: str) -> None:
    for same_call in SAME_CALL:
        db.execute(f"DELETE FROM {table} weak USING {stronger} strong WHERE {same_call}")
