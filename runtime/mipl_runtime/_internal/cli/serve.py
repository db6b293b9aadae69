"""`mipl-serve`."""

import os
from functools import partial
from typing import Annotated, Any

from mipl_runtime._internal.base import InputError, needing
from mipl_runtime._internal.cli.model_options import (
    Backend,
    Device,
    MaxInstances,
    Model,
    default_model,
    load_classifier,
)
from mipl_runtime._internal.cli.parameters import Option
from mipl_runtime._internal.cli.running import Version, run_command

_DAY = 86_400  # seconds


def _limit(sentence: str, least: int = 1, most: int | None = None) -> Any:
    return Option(min=least, max=most, help=sentence, panel="Limits")


def serve(
    model: Model = None,
    host: Annotated[
        str,
        Option(
            help="The address to listen on. 0.0.0.0 lets other machines in, and needs MIPL_TOKEN or --no-token.",
            panel="Access",
        ),
    ] = "127.0.0.1",
    port: Annotated[
        int,
        Option(min=0, max=65535, help="The port to listen on, or 0 for any free one.", panel="Access"),
    ] = 8000,
    no_token: Annotated[
        bool,
        Option(
            help="Let other machines use the model without a token, as behind a proxy that checks them. Default: off.",
            panel="Access",
        ),
    ] = False,
    backend: Backend = "auto",
    device: Device = "auto",
    max_instances: MaxInstances = None,
    max_batch: Annotated[
        int, _limit("The most requests that share one call of the model; 1 turns batching off.")
    ] = 256,
    max_queue: Annotated[int, _limit("The most requests in hand at once. One more gets status 503.")] = 1024,
    max_body_mib: Annotated[int, _limit("The largest request, in MiB. A larger one gets status 413.")] = 512,
    max_json_mib: Annotated[
        int, _limit("The most JSON in a request, in MiB. Larger tensors must be sent in binary.")
    ] = 16,
    body_seconds: Annotated[
        int,
        _limit(
            "The seconds that a request's headers may take, and that its body may pause or lag behind 256 KiB/s. "
            "A slower request gets status 408.",
            most=_DAY,
        ),
    ] = 30,
    shutdown_seconds: Annotated[
        int, _limit("The seconds that requests in hand may still take after SIGTERM or Ctrl-C.", 0, _DAY)
    ] = 20,
    version: Version = False,
) -> None:
    """Serve a model over HTTP with the Open Inference Protocol (KServe v2), under its file's stem.

    If MIPL_TOKEN is set, clients must send it as a bearer token. SIGHUP reloads the model.

    Example: mipl-serve --model model.onnx --port 8000
    """
    with needing("serve"):
        from mipl_runtime._internal.serving import (
            Address,
            RequestLimits,
            Server,
            Service,
            hear_sighup,
            listen,
        )

    address = Address.resolve(host, port)
    token = _token(no_token, None if address.is_loopback else host)
    reload_asked = hear_sighup()  # already, as the file may be replaced while it is first loaded
    path = model or default_model()
    load = partial(
        load_classifier,
        path,
        named=model is not None,
        backend=backend,
        device=device,
        max_instances=max_instances,
    )
    limits = RequestLimits(max_body_mib << 20, max_json_mib << 20, max_queue, body_seconds)
    service = Service(load(), path.stem, token, limits, max_batch)
    with listen(address, body_seconds) as listener:
        Server(service, load, reload_asked, body_seconds, shutdown_seconds).run_until_stopped(listener)


def _token(no_token: bool, public_host: str | None) -> bytes | None:
    token = os.environb.get(b"MIPL_TOKEN")
    if token is None:
        if public_host is not None and not no_token:
            raise InputError(
                f"anyone who can reach {public_host} could use the model: set MIPL_TOKEN, or give --no-token"
            )
        return None
    if no_token:
        raise InputError("MIPL_TOKEN is set, but --no-token is given: leave out one of them")
    if not token.strip():
        raise InputError("MIPL_TOKEN is empty: give it the token, or unset it")
    return token.strip()


def main() -> None:
    run_command(serve)
