"""The content views of mitmweb and mitmproxy."""
