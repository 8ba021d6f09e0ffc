"""Every finding, computed once from stored rows and returned as typed values. Each interface only shows them."""
