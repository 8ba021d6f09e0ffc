"""The background proxy that runs share.

A small supervisor holds the listening socket and a lock. Its child, the server, inherits both: there a gate
passes other traffic on unread, and hands LLM calls to mitmproxy. Each replaces the other if it dies, and
connections wait in the socket's queue meanwhile. docs/architecture.md has the whole life cycle.
"""
