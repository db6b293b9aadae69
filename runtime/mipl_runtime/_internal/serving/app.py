"""The protocol's routes, as an ASGI application."""

import hmac
import time
from collections.abc import Awaitable, Callable
from importlib.metadata import version
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from mipl_runtime._internal.backends import Classifier
from mipl_runtime._internal.base import InputError, UnavailableError, first_line, say
from mipl_runtime._internal.model import Prediction
from mipl_runtime._internal.serving import protocol
from mipl_runtime._internal.serving.admission import Admission
from mipl_runtime._internal.serving.batcher import Batcher, blank_request, measure_brief
from mipl_runtime._internal.serving.metrics import Metrics

Headers = dict[bytes, bytes]

_JSON_LENGTH = protocol.JSON_LENGTH.encode()


class Service:
    """One model, under `name`. With a `token`, every route but the probes needs it."""

    def __init__(
        self, classifier: Classifier, name: str, token: bytes | None, admission: Admission, max_batch: int
    ) -> None:
        self._classifier = classifier
        self._name = name
        self._token = token
        self._suspect = False
        self._admission = admission
        self._metrics = Metrics(lambda: admission.requests)
        self._batcher = Batcher(classifier, max_batch, measure_brief(classifier), self._metrics.batch.observe)

    def application(self) -> Starlette:
        classifier = self._classifier
        server = {"name": "promipl", "version": version("promipl"), "extensions": ["binary_tensor_data"]}
        model = {
            "name": self._name,
            "versions": [protocol.MODEL_VERSION],
            "platform": "promipl",
            **protocol.describe_tensors(classifier.width, len(classifier.classes)),
            **{
                name: getattr(classifier, name)
                for name in ("classes", "precision", "backends", "checkpoint_sha256")
            },
        }
        paths = ("/v2/models/{model}", "/v2/models/{model}/versions/{version}")
        ready = self._probe({"name": self._name, "ready": True})
        routes = [
            *(Route(f"{path}/infer", self, methods=["POST"]) for path in paths),
            *(Route(f"{path}/ready", ready) for path in paths),
            *(Route(path, self._constant(model)) for path in paths),
            Route("/v2/health/live", self._probe({"live": True})),
            Route("/v2/health/ready", self._probe({"ready": True})),
            Route("/v2", self._constant(server)),
            Route("/metrics", self._report),
        ]
        return Starlette(routes=routes, exception_handlers={HTTPException: _refuse})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """The inference route. It is bare ASGI, since a small bag takes less time than a `Request` object."""
        start, headers = time.perf_counter(), dict(scope["headers"])
        try:
            self._check_token(headers)
            self._check_model(scope["path_params"])
            if headers.get(b"content-encoding", b"identity") != b"identity":
                raise HTTPException(415, "send the body uncompressed")
            body = await self._admission.enter(receive, int(headers.get(b"content-length", 0)))
            try:
                if not body and b"upgrade" in headers:  # uvicorn's parser drops such a request's body
                    raise HTTPException(400, "set the client to HTTP/1.1, so that it sends no Upgrade header")
                response = await self._infer(body, headers.get(_JSON_LENGTH))
            finally:
                self._admission.leave(len(body))
        except HTTPException as refusal:
            self._metrics.requests(refusal.status_code).inc()
            raise
        self._metrics.requests(200).inc()
        self._metrics.seconds.observe(time.perf_counter() - start)
        await response(scope, receive, send)

    async def _infer(self, body: bytes, json_length: bytes | None) -> Response:
        classifier = self._classifier
        try:
            request = protocol.decode_request(
                body,
                None if json_length is None else json_length.decode("latin-1"),
                classifier.width,
                len(classifier.classes),
            )
        except InputError as error:
            raise HTTPException(400, str(error)) from None
        outcome = await self._batcher.submit(request)
        if failure := _backend_failure(outcome):
            self._suspect = True
            say(f"error: a request failed: {failure}")
            raise HTTPException(500, failure)
        if isinstance(outcome, Exception):
            raise HTTPException(400, str(outcome))
        self._metrics.bags.inc(len(outcome.labels))
        content, length = protocol.encode_response(self._name, request, outcome)
        if length is None:
            return Response(content, media_type="application/json")
        return Response(content, 200, {protocol.JSON_LENGTH: str(length)}, "application/octet-stream")

    def _constant(self, content: Any) -> Callable[[Request], Awaitable[Response]]:
        async def endpoint(request: Request) -> Response:
            self._check_token(dict(request.scope["headers"]))
            self._check_model(request.path_params)
            return JSONResponse(content)

        return endpoint

    def _probe(self, content: Any) -> Callable[[Request], Awaitable[Response]]:
        """After a backend has failed, a probe tries it, since a GPU's fault can last until a restart."""

        async def endpoint(request: Request) -> Response:
            self._check_model(request.path_params)
            if self._suspect:
                if _backend_failure(await self._batcher.submit(blank_request(self._classifier, 1))):
                    raise HTTPException(503, "the backend has failed: restart the server")
                self._suspect = False
            return JSONResponse(content)

        return endpoint

    async def _report(self, request: Request) -> Response:
        self._check_token(dict(request.scope["headers"]))
        return Response(generate_latest(self._metrics.registry), media_type=CONTENT_TYPE_LATEST)

    def _check_token(self, headers: Headers) -> None:
        if self._token is not None:
            scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
            if scheme.lower() != b"bearer" or not hmac.compare_digest(given.strip(), self._token):
                raise HTTPException(401, "send Authorization: Bearer <token>", {"www-authenticate": "Bearer"})

    def _check_model(self, path: dict[str, str]) -> None:
        if path.get("model", self._name) != self._name:
            raise HTTPException(404, "no such model: it is served under its file's name, without .onnx")
        if path.get("version", protocol.MODEL_VERSION) != protocol.MODEL_VERSION:
            raise HTTPException(404, f"the model's only version is {protocol.MODEL_VERSION}")


def _backend_failure(outcome: Prediction | Exception) -> str | None:
    """The cause, if the call failed and its request was not to blame."""
    blamed = isinstance(outcome, InputError) and not isinstance(outcome, UnavailableError)
    return first_line(outcome) if isinstance(outcome, Exception) and not blamed else None


async def _refuse(request: Request, refusal: Exception) -> Response:
    assert isinstance(refusal, HTTPException)
    return JSONResponse({"error": refusal.detail}, refusal.status_code, refusal.headers)
