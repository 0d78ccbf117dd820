"""Listeners, connections and the service around the store. Never decodes a trace."""
