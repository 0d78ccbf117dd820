"""The errors that analysis adds to those of `sinks.errors`."""

from sinks.errors import TracesinkError


class MalformedError(TracesinkError):
    """A file is empty, cut short, or not what its format allows."""


class AmbiguousError(TracesinkError):
    """Several files could be the one that is meant, and the caller must choose."""
