"""Values as SQL text, for the places where DuckDB takes no parameter."""

import glob
from pathlib import Path


def quote(value: object) -> str:
    return "'" + str(value).replace("'", "''") + "'"


def literal_path(path: Path) -> str:
    """DuckDB reads every file name as a glob."""
    return glob.escape(str(path))
