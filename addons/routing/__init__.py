"""The lever that sends chosen calls to another server."""
