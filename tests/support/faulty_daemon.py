"""The real daemon, whose syncs stall or fail for as long as a file of that name exists."""

import sys
from pathlib import Path

from tests.support.daemon import Daemon
from tests.support.needs import ROOT


class FaultyDaemon(Daemon):
    def __init__(self, store, *flags, **options):
        self.stall, self.fail = (Path(store).with_name(name) for name in ("stall", "fail"))
        command = [sys.executable, "-m", "tests.support.faulty_serve", Path(store).parent]
        super().__init__(store, *flags, command=command, cwd=ROOT, **options)

    def __exit__(self, *exception):
        self.stall.unlink(missing_ok=True)
        super().__exit__(*exception)
