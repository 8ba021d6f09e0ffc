"""Numbered migrations. Each commits together with its version, so a crash leaves one or the other."""

from pathlib import Path

from duckdb import DuckDBPyConnection

from ledger.errors import UserError

MIGRATIONS = sorted(Path(__file__).with_name("migrations").glob("*.sql"))
CARRY = Path(__file__).with_name("carry.sql").read_text()  # a query on `calls`


def version(db: DuckDBPyConnection, path: Path) -> int:
    """Refuses a file that is not ours to write."""
    listed = db.sql("SELECT table_name FROM duckdb_tables() WHERE database_name = current_database()")
    tables = {name for (name,) in listed.fetchall()}
    if not tables:
        return 0
    if not {"schema_version", "requests"} <= tables:
        raise UserError(f"{path} is a DuckDB file but not a cacheprof ledger. It was left as it is.")
    found: int = db.sql("SELECT coalesce(max(version), 0) FROM schema_version").fetchall()[0][0]
    if found > len(MIGRATIONS):
        raise UserError(
            f"{path} is from a newer version of cacheprof (schema {found}; this one knows up to "
            f"{len(MIGRATIONS)}). It was left as it is. Upgrade cacheprof to use it."
        )
    return found


def migrate(db: DuckDBPyConnection, path: Path) -> None:
    current = version(db, path)
    for number, migration in enumerate(MIGRATIONS[current:], current + 1):
        db.begin()
        db.execute("CREATE TABLE IF NOT EXISTS schema_version (version INTEGER NOT NULL)")
        db.execute(migration.read_text())
        if number == len(MIGRATIONS):
            db.execute(f"CREATE OR REPLACE VIEW carry AS WITH calls AS (FROM requests) FROM ({CARRY})")
        db.execute(f"INSERT INTO schema_version VALUES ({number})")
        db.commit()


def columns(db: DuckDBPyConnection, table: str) -> dict[str, str]:
    relation = db.table(table)
    return dict(zip(relation.columns, map(str, relation.types), strict=True))
