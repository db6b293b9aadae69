"""`mipl-serve`."""

import ipaddress
import os
import warnings
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from mipl_runtime._internal.base import InputError, needing
from mipl_runtime._internal.cli.model_options import Backend, Device, MaxInstances, Model, load_classifier
from mipl_runtime._internal.cli.running import Version, run_command

_DAY = 86_400  # seconds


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
    max_body_mib: Annotated[int, typer.Option(min=1, help="A larger request gets 413.")] = 512,
    max_json_mib: Annotated[int, typer.Option(min=1, help="So does one with more JSON than this.")] = 16,
    body_seconds: Annotated[
        int, typer.Option(min=1, max=_DAY, help="A body that pauses, or lags 256 KiB/s, this long gets 408.")
    ] = 30,
    shutdown_seconds: Annotated[
        int, typer.Option(min=0, max=_DAY, help="After SIGTERM, how long accepted requests may take.")
    ] = 20,
    version: Version = False,
) -> None:
    """Serve a model over HTTP with the Open Inference Protocol (KServe v2), under its file's stem.

    If MIPL_TOKEN is set, clients must send it as a bearer token. SIGHUP reloads the model.

    Example: mipl-serve --model model.onnx --port 8000
    """
    with needing("serve"):
        from mipl_runtime._internal.serving import Limits, Server, Service, hear_sighup, listen

    token = os.environb.get(b"MIPL_TOKEN")
    if token is not None and not (token := token.strip()):
        raise InputError("MIPL_TOKEN is empty: give it the token, or unset it to serve without one")
    reload_asked = hear_sighup()  # already, as the file may be replaced while it is first loaded
    load = partial(load_classifier, model, backend=backend, device=device, max_instances=max_instances)
    limits = Limits(max_body_mib << 20, max_json_mib << 20, max_queue, body_seconds)
    service = Service(load(), model.stem, token, limits, max_batch)
    with listen(host, port, body_seconds) as listener:
        address = listener.getsockname()[0]
        if token is None and not ipaddress.ip_address(address).is_loopback:
            warnings.warn(f"anyone who can reach {address} can use the model: set MIPL_TOKEN", stacklevel=1)
        Server(service, load, reload_asked, shutdown_seconds).run_until_stopped(listener)


def main() -> None:
    run_command(serve)
