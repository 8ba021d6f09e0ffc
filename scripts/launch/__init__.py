"""Starts an agent so that its calls go through the proxy."""
