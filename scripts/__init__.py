"""The cacheprof command. It parses and prints; the findings come from the ledger."""
