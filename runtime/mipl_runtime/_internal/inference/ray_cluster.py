"""Starting or joining a Ray cluster, with no usage reports and our own signal handlers, and hearing from it."""

import logging
import os
import pkgutil
import signal
import socket
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from typing import Any, NamedTuple, Self
from urllib.parse import urlsplit

from mipl_runtime._internal.base import InputError, UnavailableError, counted, first_line, needing

_CONNECT_SECONDS = 5


class Reply(NamedTuple):
    """A worker's errors and warnings travel back as values, so that the driver reports them as a lone process would."""

    result: Any
    warnings: list[str]

    @classmethod
    def of(cls, work: Callable[..., object], *arguments: object) -> Self:
        with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
            try:
                result = work(*arguments)
            except (InputError, MemoryError) as error:
                result = error
        return cls(result, [str(entry.message) for entry in caught if entry.category is UserWarning])

    def get(self) -> Any:
        for message in self.warnings:
            warnings.warn(message, stacklevel=1)
        if isinstance(self.result, Exception):
            raise self.result
        return self.result


def check_capacity(present: int, kind: str, workers: int | None) -> None:
    """Ray would wait for ever for a CPU or a GPU that it lacks."""
    if present < (workers or 1):
        raise UnavailableError(
            f"the Ray cluster has {counted(present, kind)}, and each of {counted(workers or 1, 'worker')} needs one: "
            "add nodes, or change --workers or --device"
        )


def ray_cause(error: Exception) -> str:
    """Ray wraps a worker's own exception."""
    return first_line(getattr(error, "cause", None) or error)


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
    # Ray reports a dead worker on standard output, which is for results. It holds some reports back until it stops.
    with redirect_stdout(sys.stderr):
        try:
            _start(ray, address)
            yield ray
        finally:
            ray.shutdown()
            logging.disable(logging.NOTSET)


def _start(ray: Any, address: str) -> None:
    try:
        if address == "local":
            with _without_dashboard(ray), _keeping_sigterm(ray, starting=True), _uninterrupted():
                ray.init(address, include_dashboard=False, log_to_driver=False)
        else:
            with _keeping_sigterm(ray, starting=False):
                ray.init(address, log_to_driver=False)
    except (ConnectionError, RuntimeError, ray.exceptions.RayError) as error:
        raise UnavailableError(f"--ray {address}: {first_line(error)}") from None


@contextmanager
def _without_dashboard(ray: Any) -> Iterator[None]:
    """Even with the dashboard and usage reports off, Ray starts the dashboard's process, which asks cloud metadata
    addresses who the provider is. No option leaves it out, so the method that starts it does nothing meanwhile.
    """
    node = _private_name("ray._private.node.Node")
    caller = getattr(getattr(node, "start_head_processes", None), "__code__", None)
    # The method might stay, and no longer be what starts the dashboard.
    if not hasattr(node, "start_api_server") or caller is None or "start_api_server" not in caller.co_names:
        raise _unknown_version(ray, "without its dashboard")
    with _replaced(node, "start_api_server"):
        yield


@contextmanager
def _keeping_sigterm(ray: Any, *, starting: bool) -> Iterator[None]:
    """Ray would replace our handler for good, with ones that wait half a minute or exit with other codes.

    To put ours back afterwards is enough for a client. A cluster that is starting must not meet Ray's at all.
    """
    utilities = _private_name("ray._private.utils")
    can_prevent = hasattr(utilities, "set_sigterm_handler")
    if starting and not can_prevent:
        raise _unknown_version(ray, "so that a signal stops it cleanly")
    ours = signal.getsignal(signal.SIGTERM)
    try:
        with _replaced(utilities, "set_sigterm_handler") if can_prevent else nullcontext():
            yield
    finally:
        if signal.getsignal(signal.SIGTERM) is not ours:
            signal.signal(signal.SIGTERM, ours)


def _private_name(name: str) -> object:
    """None if this release of Ray has moved it."""
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        return None


@contextmanager
def _replaced(owner: object, name: str) -> Iterator[None]:
    """By a function that does nothing."""
    original = getattr(owner, name)
    setattr(owner, name, lambda *_, **__: None)
    try:
        yield
    finally:
        setattr(owner, name, original)


def _unknown_version(ray: Any, how: str) -> UnavailableError:
    return UnavailableError(
        f"--ray local: promipl cannot start Ray {ray.__version__} {how}: run `pip install 'ray[data]==2.61.*'`, "
        "or start a cluster yourself and give its address"
    )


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
