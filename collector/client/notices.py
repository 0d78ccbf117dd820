"""Delivers a threaded client's notices on a thread of their own.

User code must never hold up the sending: a log handler may itself be waiting on a stream.
"""

import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress

_MAX_WAITING = 1000
_PATIENCE_S = 1.0


class Notices:
    def __init__(self, deliver: Callable[[str], None]) -> None:
        self._deliver = deliver
        self._waiting: deque[str] = deque(maxlen=_MAX_WAITING)
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None

    def post(self, notice: str) -> None:
        with self._lock:
            self._waiting.append(notice)
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, daemon=True)
                self._thread.start()

    def _run(self) -> None:
        while True:
            with self._lock:
                if not self._waiting:
                    self._thread = None
                    return
                notice = self._waiting.popleft()
            with suppress(Exception):  # There is nowhere left to report that reporting failed.
                self._deliver(notice)

    def finish(self) -> None:
        """Gives what is waiting a moment to be delivered."""
        thread = self._thread
        if thread and thread is not threading.current_thread():
            thread.join(_PATIENCE_S)
