"""SIGTERM and SIGHUP stop a command as Ctrl-C does, so that it ends its workers and removes its drafts."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_CLEANING_SECONDS = 20


@contextmanager
def stopping_cleanly() -> Iterator[None]:
    """The exit code is then 128 plus the signal's number. A signal that is ignored, as under nohup, stays so."""
    received: list[int] = []

    def stop(number: int, _: FrameType | None) -> None:
        received.append(number)
        if len(received) == 1:  # `timeout` sends a second, which must not cut the cleaning short
            signal.alarm(_CLEANING_SECONDS)  # which kills a process that hangs in it
            raise KeyboardInterrupt

    taken = []
    if threading.current_thread() is threading.main_thread():  # no other may handle signals
        taken = [one for one in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(one) == signal.SIG_DFL]
    try:
        for number in taken:
            signal.signal(number, stop)
        yield
    finally:
        if received:
            sys.exit(128 + received[0])
        for number in taken:
            signal.signal(number, signal.SIG_DFL)
