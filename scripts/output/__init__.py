"""Prints what the queries return."""
