"""Rows from and to other places."""
