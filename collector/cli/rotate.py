"""Close the active segment now, so that it can be compressed, copied or archived."""

import argparse

from collector.cli._operating import add_folder, change_store
from collector.cli._output import print_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_folder(parser)


def run(args: argparse.Namespace) -> int:
    _, answer = change_store(args, "rotate", [])
    if args.json:
        print_json(answer)
    else:
        print(f"closed {answer['closed']}" if answer["closed"] else "no segment is active")
    return 0
