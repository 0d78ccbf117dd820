"""Remove traces, kept ones too.

They are unreadable at once. Their bytes leave the disk when retention removes their segments.
"""

import argparse

from collector.cli._operating import add_folder, change_store
from collector.cli._output import print_json
from collector.cli._stores import TRACE_HELP


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("traces", nargs="+", metavar="TRACE", help=TRACE_HELP)
    add_folder(parser)


def run(args: argparse.Namespace) -> int:
    ids, _ = change_store(args, "rm", args.traces)
    if args.json:
        print_json([{"id": id} for id in ids])
    else:
        print("\n".join(f"removed {id}" for id in ids))
    return 0
