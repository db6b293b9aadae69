"""SIGTERM and SIGHUP stop a command as Ctrl-C does, so that it ends its workers and removes its drafts."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_CLEANING_SECONDS = 20
_REPEAT_SECONDS = 0.05


@contextmanager
def stopping_cleanly() -> Iterator[None]:
    """The exit code is then 128 plus the signal's number. A signal that is ignored, as under nohup, stays so."""
    received: list[int] = []
    cleaning = False
    report = sys.unraisablehook

    def stop(number: int, _: FrameType | None) -> None:
        nonlocal cleaning
        received.append(number)
        if not cleaning:  # `timeout` sends a second signal, which must not cut the cleaning short
            cleaning = True
            signal.alarm(_CLEANING_SECONDS)  # which kills a process that hangs in it
            raise KeyboardInterrupt

    def repeat_if_lost(lost: "sys.UnraisableHookArgs") -> None:
        """Python drops an interrupt that lands in a finaliser or a fork's hook, and the command would go on."""
        nonlocal cleaning
        if lost.exc_type is not KeyboardInterrupt:
            report(lost)
            return
        number = received[0] if received else signal.SIGINT
        threading.Timer(_REPEAT_SECONDS, signal.pthread_kill, (threading.main_thread().ident, number)).start()
        cleaning = False

    taken = []
    if threading.current_thread() is threading.main_thread():  # no other may handle signals
        taken = [one for one in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(one) == signal.SIG_DFL]
    try:
        for number in taken:
            signal.signal(number, stop)
        sys.unraisablehook = repeat_if_lost
        yield
    finally:
        cleaning = True  # a repeated signal that comes late must not interrupt the exit
        sys.unraisablehook = report
        if received:
            sys.exit(128 + received[0])
        for number in taken:
            signal.signal(number, signal.SIG_DFL)
