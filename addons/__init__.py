"""mitmproxy hooks: pass bytes on, keep a copy, and hand it to the analysis."""
