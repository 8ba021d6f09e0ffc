"""The ledger on disk: the DuckDB file, its inbox, and the working state beside it."""
