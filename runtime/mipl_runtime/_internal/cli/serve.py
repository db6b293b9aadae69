"""`mipl-serve`."""

import gc
import ipaddress
import os
import signal
import socket
import warnings
from pathlib import Path
from typing import Annotated

import typer

from mipl_runtime._internal.base import InputError, first_line, needing, say
from mipl_runtime._internal.cli.model_options import Backend, Device, MaxInstances, Model, load_classifier
from mipl_runtime._internal.cli.running import Version, run_command

_KEEP_ALIVE_SECONDS = 75  # longer than load balancers keep an idle connection, so that they close it first


def serve(
    model: Model = Path("model.onnx"),
    host: Annotated[str, typer.Option(help="0.0.0.0 lets other machines in.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    backend: Backend = "auto",
    device: Device = "auto",
    max_instances: MaxInstances = None,
    max_batch: Annotated[
        int, typer.Option(min=1, help="Requests in one call of the model; 1 turns batching off.")
    ] = 256,
    max_queue: Annotated[int, typer.Option(min=1, help="Requests in hand; one more gets 503.")] = 1024,
    max_body_mib: Annotated[int, typer.Option(min=1, help="A larger request gets 413.")] = 128,
    version: Version = False,
) -> None:
    """Serve a model over HTTP with the Open Inference Protocol (KServe v2), under its file's stem.

    If MIPL_TOKEN is set, clients must send it as a bearer token.

    Example: mipl-serve --model model.onnx --port 8000
    """
    with needing("serve"):
        import uvicorn

        from mipl_runtime._internal.serving import STALL_SECONDS, Admission, Service

    token = os.environb.get(b"MIPL_TOKEN")
    if token is not None and not (token := token.strip()):
        raise InputError("MIPL_TOKEN is empty: give it the token, or unset it to serve without one")
    classifier = load_classifier(model, backend=backend, device=device, max_instances=max_instances)
    service = Service(classifier, model.stem, token, Admission(max_body_mib << 20, max_queue), max_batch)
    config = uvicorn.Config(
        service.application(),
        lifespan="off",
        ws="none",
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
    )
    server = uvicorn.Server(config)
    # uvicorn raises the signal again once it has finished its requests, which would end us with a failure.
    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, lambda *_: setattr(server, "should_exit", True))

    with _listen(host, port, STALL_SECONDS) as listener:
        address, port = listener.getsockname()[:2]
        if token is None and not ipaddress.ip_address(address).is_loopback:
            warnings.warn(f"anyone who can reach {address} can use the model: set MIPL_TOKEN", stacklevel=1)
        using = " and ".join(f"{name} on {place}" for place, name in classifier.backends.items())
        place = f"[{address}]" if ":" in address else address
        say(f"serving {model.stem} at http://{place}:{port} with {using}, {classifier.precision}")
        gc.freeze()  # a full collection of the libraries' objects would stall every request in flight
        server.run([listener])
    say("stopped")


def _listen(host: str, port: int, stall_seconds: float) -> socket.socket:
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        raise InputError(
            f"cannot listen on {host}:{port} ({first_line(error)}): give another --host or --port"
        ) from None
    # A client that stops reading would keep its answer in memory, and the server from stopping, for ever.
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, round(1000 * stall_seconds))
    return listener


def main() -> None:
    run_command(serve)
