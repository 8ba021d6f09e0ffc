"""The opt-in rewrites, as pure functions from one request body to another."""
