"""The pure core: bytes in, findings out. No I/O, no clock, no mitmproxy and no DuckDB."""
