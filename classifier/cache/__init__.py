"""The prompt cache: what a request holds, which request it continues, and why it missed."""
