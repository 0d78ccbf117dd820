"""Turns a missing optional dependency into an error that names the install command."""

from collections.abc import Iterator
from contextlib import contextmanager

from sinks.errors import TracesinkError


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Wraps the import of a library that the extra provides."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise TracesinkError(
            f"{purpose} needs {error.name}; in a checkout of tracesink, run: "
            f"pip install '.[{extra}]'"
        ) from error
