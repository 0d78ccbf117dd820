"""The daemon's listening sockets, by role: those that systemd passed, or else those configured."""

import logging
import resource
from contextlib import ExitStack, suppress

from collector.server import systemd
from collector.server.listeners import Bound, bind, describe
from collector.server.settings import Settings
from sinks.errors import TracesinkError

log = logging.getLogger("tracesink")

Sockets = dict[str, list[Bound]]

_SPARE_DESCRIPTORS = 128


def open_sockets(settings: Settings, cleanup: ExitStack) -> Sockets:
    """A passed socket speaks TLS if the address configured with its port does."""
    wanted = {
        "ingest": list(settings.listen),
        "http": [settings.http] if settings.http else [],
        "forward": [settings.forward] if settings.forward else [],
    }
    sockets: Sockets = {role: [] for role in wanted}
    for name, passed in systemd.passed_sockets():
        address = describe(passed)
        same = [(r, a) for r in wanted for a in wanted[r] if (a.port, a.path) == address[1::2]]
        role = name if name in wanted else same[0][0] if same else "ingest"
        tls = any(a.tls for a in ([a for _, a in same] or wanted[role]))
        sockets[role].append(Bound(passed, describe(passed, tls=tls), owned=False))
        cleanup.callback(passed.close)
    for role, addresses in wanted.items():
        passed_here = [bound.address[1::2] for bound in sockets[role]]
        by_default = ("listen" if role == "ingest" else role) not in settings.given
        for address in addresses:
            if address[1::2] in passed_here or (passed_here and by_default):
                continue
            try:
                found = bind(address)
            except TracesinkError as error:
                if role != "http" or not by_default:
                    raise
                log.warning("going on without HTTP: %s (--http)", error)
                continue
            for bound in found:
                cleanup.callback(bound.close)
            sockets[role] += found
    return sockets


def descriptors_for_connections() -> int:
    """Raises the process's limit as far as it may, and leaves the store what it needs."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
        soft = hard
    return 2**30 if soft < 0 else max(soft - _SPARE_DESCRIPTORS, soft // 3)
