"""Starting or joining a Ray cluster, with no usage reports and with our own signal handlers."""

import logging
import os
import pkgutil
import signal
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from mipl_runtime._internal.base import InputError, UnavailableError, first_line, needing

_CONNECT_SECONDS = 5


@contextmanager
def connected(address: str) -> Iterator[Any]:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ.setdefault("RAY_BACKEND_LOG_LEVEL", "fatal")  # its C++ core writes straight to the terminal
    os.environ.setdefault("RAY_DISABLE_FAILURE_SIGNAL_HANDLER", "1")  # which prints SIGTERM as if a crash
    if address == "local":
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # on any system, this keeps Ray on loopback
    elif address != "auto":
        _check_reachable(address)
    with needing("ray"):
        import ray
        import ray.data

    logging.disable()  # a failure is reported once, by us
    try:
        try:
            with _without_dashboard(ray), _keeping_sigterm(ray):
                if address == "local":
                    with _uninterrupted():
                        ray.init(address, include_dashboard=False, log_to_driver=False)
                else:
                    ray.init(address, log_to_driver=False)
        except (ConnectionError, RuntimeError, ray.exceptions.RayError) as error:
            raise UnavailableError(f"--ray {address}: {first_line(error)}") from None
        yield ray
    finally:
        ray.shutdown()
        logging.disable(logging.NOTSET)


@contextmanager
def _without_dashboard(ray: Any) -> Iterator[None]:
    """Even with the dashboard and usage reports off, Ray starts the dashboard's process, which asks cloud metadata
    addresses who the provider is. No option leaves it out, so the method that starts it does nothing meanwhile.
    """
    try:
        node = pkgutil.resolve_name("ray._private.node.Node")
        start = node.start_api_server
    except (ImportError, AttributeError):
        raise UnavailableError(
            f"Ray {ray.__version__} cannot be started without its dashboard: pip install 'ray[data]==2.61.*'"
        ) from None
    node.start_api_server = lambda *_, **__: None
    try:
        yield
    finally:
        node.start_api_server = start


@contextmanager
def _keeping_sigterm(ray: Any) -> Iterator[None]:
    """Ray would replace our handler for good, with ones that wait half a minute or exit with other codes."""
    utilities = ray._private.utils
    take_over = getattr(utilities, "set_sigterm_handler", None)
    utilities.set_sigterm_handler = lambda _: None
    try:
        yield
    finally:
        utilities.set_sigterm_handler = take_over


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Signals wait for the end. Ray cannot shut down a cluster that has half started, so its agents would linger."""
    waiting: list[int] = []
    handlers = {
        number: signal.signal(number, lambda received, _: waiting.append(received))
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        if callable(signal.getsignal(number))
    }
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if waiting:
            signal.raise_signal(waiting[0])


def _check_reachable(address: str) -> None:
    """Ray itself would keep trying for minutes."""
    try:
        head = urlsplit(f"//{address}")
        if head.port is None or head.path:
            raise ValueError
        socket.create_connection((head.hostname, head.port), _CONNECT_SECONDS).close()
    except ValueError:
        raise InputError(f"--ray must be local, auto or the head's HOST:PORT, not {address!r}") from None
    except OSError as error:
        raise UnavailableError(f"--ray {address}: no Ray cluster answers there ({error})") from None
