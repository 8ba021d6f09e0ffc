"""Runs an agent behind a proxy of its own."""
