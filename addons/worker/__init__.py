"""The process that analyses and stores calls, and the pipe to it. It does not import mitmproxy."""
