"""From an exchange to a row on disk."""
