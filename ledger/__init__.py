"""Prices, storage, and every finding that is computed from stored rows."""
