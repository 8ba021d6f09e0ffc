"""The benchmark behind docs/performance.md. Every ratio comes from one run, on loopback."""
