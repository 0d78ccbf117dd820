"""Write out the C and C++ client: its sources, a CMake project and examples.

  tracesink sdk third_party/tracesink
  cmake -S third_party/tracesink -B build && cmake --build build && build/hello

Other files in DIR are left alone. If one of these files is there with other contents, nothing is
written unless you pass --force.
"""

import argparse
from importlib.resources import files
from pathlib import Path

from collector.cli._options import add_json
from collector.cli._output import print_json, print_line
from sinks.errors import TracesinkError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dir", metavar="DIR", help="the folder; it is made if needed")
    parser.add_argument("--force", action="store_true", help="replace files that differ")
    add_json(parser)


def run(args: argparse.Namespace) -> int:
    folder = Path(args.dir)
    if not args.dir or folder.is_file():
        raise TracesinkError(f"{args.dir!r} is not a folder; name a folder")
    root = Path(str(files("collector.client") / "c"))
    sources = {
        folder / path.relative_to(root): path.read_bytes()
        for path in sorted(root.rglob("*"))
        if path.is_file()
    }
    # Rewriting a file that is up to date would make the user's next build start over.
    stale = [
        path for path, data in sources.items() if not path.exists() or path.read_bytes() != data
    ]
    differing = [path for path in stale if path.exists()]
    if differing and not args.force:
        raise TracesinkError(
            f"{differing[0]} exists with other contents; choose another folder, "
            "or pass --force to replace it"
        )
    for path in stale:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(sources[path])
    if args.json:
        print_json({"files": [str(path) for path in sources]})
    else:
        for path in sources:
            print_line(str(path))
    return 0
