"""Understands traces: ETDumps, named data and pipeline schedules. Knows nothing of sockets."""
