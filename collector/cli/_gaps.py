"""How reading commands treat gaps: refuse by default, and report each one when salvaging."""

import argparse
from typing import Any, Self

from collector.cli._output import warn
from sinks.errors import MissingDataError
from sinks.store.model import Gap, TraceInfo


def add_salvage(parser: argparse.ArgumentParser, help: str) -> None:
    parser.add_argument("--salvage", action="store_true", help=help)


def warn_unless_complete(trace: TraceInfo) -> None:
    if trace.state != "complete":
        warn(f"trace {trace.id} is {trace.state}; this is what the store has of it")


class GapReport:
    def __init__(self) -> None:
        self.gaps: list[dict[str, Any]] = []

    def add(self, stream: str, gap: Gap) -> None:
        self.gaps.append({"stream": stream, **vars(gap)})
        warn(f"in stream {stream!r}, {gap}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, MissingDataError):
            raise MissingDataError(f"{error}; --salvage reads around that") from None
