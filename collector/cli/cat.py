"""Print a stream, byte for byte. On a terminal, control characters are shown as escapes."""

import argparse
from functools import partial

from collector.cli import _stores
from collector.cli._gaps import GapReport, add_salvage, warn_unless_complete
from collector.cli._streams import StreamPrinter, add_stream_arguments, chosen_stream


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_stream_arguments(parser)
    add_salvage(parser, "pass over each gap with a warning, and exit 1")
    _stores.add_store(parser)


def run(args: argparse.Namespace) -> int:
    with _stores.open_store(args) as store, GapReport() as report:
        trace = store.trace(args.trace)
        stream = chosen_stream(trace, args.stream)
        on_gap = partial(report.add, stream.name) if args.salvage else None
        StreamPrinter(stream, as_json=args.json).print_new(store, trace, on_gap)
    warn_unless_complete(trace)
    return 1 if report.gaps else 0
