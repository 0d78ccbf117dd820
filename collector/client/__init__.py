"""Clients that push traces to a daemon."""
