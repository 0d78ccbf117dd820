"""Puts the store, the server and the web together."""
