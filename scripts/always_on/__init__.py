"""Always-on recording: wrappers that start the proxy on demand, and the edits that put them in the agents' way."""
