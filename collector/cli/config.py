"""Check a config file as the daemon would at its start, and print the settings that it makes."""

import argparse
import shutil

from collector.cli import _options
from collector.cli._output import print_json, print_line, print_table
from collector.server import config
from collector.server.access import Access
from collector.server.settings import SPECS, Settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=["check"])
    parser.add_argument(
        "file", nargs="?", metavar="FILE", help=f"(default: {config.SYSTEM_CONFIG})"
    )
    _options.add_json(parser)


def run(args: argparse.Namespace) -> int:
    path = config.config_path(args.file) or config.SYSTEM_CONFIG
    settings = config.load(str(path), {})
    exposed = [*settings.listen, *filter(None, [settings.http])]
    Access(settings).check_exposure(exposed, filter(None, [settings.forward]))
    if settings.segment_hook and not shutil.which(settings.segment_hook[0]):
        raise config.ConfigError(f"segment-hook: there is no program {settings.segment_hook[0]}")
    values = {name.replace("_", "-"): _plain(settings, name) for name in SPECS}
    if args.json:
        print_json(values)
    else:
        given = [
            (key, value) for key, value in values.items() if key.replace("-", "_") in settings.given
        ]
        print_line(f"{path} is valid")
        if given:
            print_table(["KEY", "VALUE"], given)
    return 0


def _plain(settings: Settings, name: str) -> object:
    value = getattr(settings, name)
    if type(value) is tuple:
        return list(map(str, value))
    return value if isinstance(value, int | float | None) else str(value)
