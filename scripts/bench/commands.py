"""Every command on the demo's ledger and on a million requests."""

import os
from pathlib import Path

from ledger.ledger import Ledger
from scripts.bench import rig

MILLION = 1_000_000
_COMMANDS = (
    "report",
    "report --by session",
    "report --by day",
    "turns",
    "misses",
    "why {miss}",
    "profile",
    "profile --by tool --since 30d",
    "profile --by tool",
    "advise",
    "whatif",
    "report --html {folder}/report.html",
    "quota",
    "compare demo demo",
    "check --max-cost-usd 1e9",
    "status",
    "top",
)


def measure(folder: Path, peers: Path) -> None:
    small, large = small_and_large(folder)
    print(f"  {'':<24} {'demo':>7} {'1,000,000':>10}")
    for command in _COMMANDS:
        times = [_time(command, ledger, folder) for ledger in (small, large)]
        print(f"  {command.partition(' {')[0]:<24} {times[0]:6.2f}s {times[1]:9.2f}s", flush=True)


def small_and_large(folder: Path) -> tuple[Path, Path]:
    return demo_ledger(folder / "small.duckdb"), demo_ledger(folder / "large.duckdb", MILLION)


def demo_ledger(ledger: Path, rows: int | None = None) -> Path:
    environment = os.environ | {"HOME": str(ledger.parent), "XDG_DATA_HOME": str(ledger.parent)}
    rig.seconds_to_run(rig.BIN / "cacheprof", "demo", "--ledger", ledger, repeats=1, environment=environment)
    if rows:
        multiply(ledger, rows)
    return ledger


def multiply(ledger: Path, rows: int) -> None:
    """Repeats the ledger's session over the past year, with new ids and varied amounts."""

    def fresh(*columns: str) -> str:
        return ", ".join(f"left(md5({column} || n), 16) AS {column}" for column in columns)

    scaled = ("uncached_tokens", "cache_read_tokens", "cache_write_tokens", "reusable_tokens", "cost_usd", "wasted_usd")
    with Ledger(ledger).writing() as db:
        copies = -(-rows // db.sql("SELECT count(*) FROM requests").fetchall()[0][0])
        db.execute(
            f"""INSERT INTO requests SELECT * EXCLUDE (n) REPLACE (
                    {fresh("id", "flow_id", "previous_id", "response_id")},
                    {fresh("session_id", "conversation_id", "user_prompt_id")},
                    started_at - INTERVAL ((n * 365 * 86400) // {copies}) SECOND AS started_at,
                    {", ".join(f"{column} * (0.5 + (hash(n) % 1000) / 1000) AS {column}" for column in scaled)})
                FROM requests, range(1, {copies}) copies(n) ORDER BY n DESC, started_at;
                INSERT INTO prompts SELECT * EXCLUDE (n) REPLACE (
                    {fresh("request_id", "conversation_id", "base_id", "segment_id")})
                FROM prompts, range(1, {copies}) copies(n) ORDER BY n DESC;
                INSERT INTO pieces SELECT * EXCLUDE (n) REPLACE ({fresh("request_id", "segment_id", "user_prompt_id")})
                FROM pieces, range(1, {copies}) copies(n) ORDER BY n DESC"""
        )


def _time(command: str, ledger: Path, folder: Path) -> float:
    with Ledger(ledger).reading() as db:
        [(miss,)] = db.sql("SELECT max(id) FROM misses").fetchall()
    return rig.seconds_to_run(
        rig.BIN / "cacheprof", *command.format(miss=miss, folder=folder).split(), "--ledger", ledger
    )
