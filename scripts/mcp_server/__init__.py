"""`cacheprof mcp`: a few of the commands, as read-only tools for an agent."""
