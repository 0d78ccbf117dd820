"""`tracesink`, with syncs that stall or fail while a file of that name is in the first argument."""

import errno
import sys
import time
from pathlib import Path

from collector.cli import main
from sinks import disk

switches, real_sync = Path(sys.argv[1]), disk.sync


def sync(descriptor):
    while (switches / "stall").exists():
        time.sleep(0.01)
    if (switches / "fail").exists():
        raise OSError(errno.EIO, "Input/output error")
    real_sync(descriptor)


disk.sync = sync
sys.exit(main(sys.argv[2:]))
