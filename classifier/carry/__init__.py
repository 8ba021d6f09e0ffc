"""Follows each piece of a context from the call that adds it until it leaves."""
