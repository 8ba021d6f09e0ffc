"""Every finding, computed once from stored rows. The terminal, JSON and HTML only show them."""
