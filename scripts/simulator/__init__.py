"""A provider and an agent that need no key and no network. The demo, the tests and flows/ all use them."""
