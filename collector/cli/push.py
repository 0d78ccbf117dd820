"""Send files, a folder's files, or stdin as one trace, each a stream under its own name.

It prints the trace's id, and exits 0 only once every byte is acknowledged.

  tracesink push trace.etdp debug.bin --device pixel-7 --tag model=mv2
  adb logcat | tracesink push - --name logcat
"""

import argparse
import sys

from collector.cli._filters import add_filter_options, filtered_files
from collector.cli._output import print_json, warn
from collector.cli._progress import progress
from collector.cli._sending import add_sending, make_client
from collector.client.files import gather, push_files, total_bytes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="PATH", help="a file, a folder, or - for stdin")
    parser.add_argument("--name", help="the stream's name, for stdin or a single file")
    add_sending(parser, timeout="30s")
    add_filter_options(parser)


def run(args: argparse.Namespace) -> int:
    def on_notice(notice: str) -> None:
        # In a script, a daemon that never answers is one line: the error at the end.
        if sys.stderr.isatty() or not notice.startswith("cannot reach"):
            warn(notice)

    with (
        filtered_files(args, gather(args.paths, args.name)) as files,
        make_client(args, on_notice) as client,
        progress("pushing", total_bytes(files)) as advance,
    ):
        id, size = push_files(client, files, dict(args.tag), on_sent=advance)
    if args.json:
        print_json({"id": id, "bytes": size})
    else:
        print(id)
    return 0
