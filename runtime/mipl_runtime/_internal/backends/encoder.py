"""An image encoder's ONNX graph on the fastest backend that gives correct features, as for a model's graph."""

import hashlib
import threading
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mipl_runtime._internal.backends import cuda, onnxruntime
from mipl_runtime._internal.backends.engine import NotInstalledError
from mipl_runtime._internal.backends.opening import blaming_backend, require_backend
from mipl_runtime._internal.backends.selection import check_choices, explain_failures, warn_of_fallback
from mipl_runtime._internal.backends.tensorrt import TensorrtEncoder
from mipl_runtime._internal.base import REPORT, UnavailableError, file_sha256, first_line, verdict
from mipl_runtime._internal.imaging import relative_error

Encode = Callable[[NDArray[Any]], NDArray[Any]]

_CPU = ("onnxruntime", "cpu")
_CHOICES = (("tensorrt", "cuda"), ("onnxruntime", "cuda"), _CPU)
_SELF_TEST_SECONDS = 1800  # TensorRT is slow to build an engine for a billion weights


@dataclass(frozen=True)
class _EncoderSetup:
    """Everything that opens and checks one encoder. It can be sent to another process."""

    graph: Path | bytes
    sha256: str
    probe: NDArray[Any]
    expected: NDArray[Any] | None
    tolerance: float
    half: bool
    engine: Path

    def open(self, backend: str, device: str) -> Encode:
        with blaming_backend(REPORT if device == "cuda" else "check that the encoder takes these tiles"):
            run: Encode
            if backend == "tensorrt":
                run = TensorrtEncoder(self.graph, self.sha256, self.probe, self.engine).run
            else:
                run = onnxruntime.open_encoder_session(self.graph, device, half=self.half)
            if self.expected is not None:
                self._require_close(run(self.probe), self.expected, device)
            return run

    def _require_close(self, found: NDArray[Any], expected: NDArray[Any], device: str) -> None:
        error = relative_error(found, expected)
        if not error <= self.tolerance:
            fault = f"are off by {error:.1e}" if np.isfinite(error) else "are not finite"
            remedy = REPORT if device == "cuda" else "export the encoder again"
            raise UnavailableError(f"its features of the probe tiles {fault}: {remedy}")


class GraphRunner:
    """Threads may share one. On a CPU each computes its own batch, and on a GPU they take turns."""

    def __init__(self, run: Encode, backend: str, device: str, open_cpu: Callable[[], Encode] | None) -> None:
        self.backend, self.device = backend, device
        self._run, self._open_cpu = run, open_cpu
        self._gpu_turn = threading.Lock()

    def run(self, batch: NDArray[Any]) -> NDArray[Any]:
        """The graph's first output, in an array that the caller may keep. A GPU takes up to 64 rows at once."""
        with self._gpu_turn:
            if self.device == "cuda":
                try:
                    with blaming_backend("use --device cpu"):
                        return self._run(batch)
                except UnavailableError as error:
                    if self._open_cpu is None:
                        raise
                    self._run = self._open_cpu()
                    self.backend, self.device = _CPU
                    message = f"the GPU failed ({first_line(error)}), so the CPU encodes from now on"
                    warnings.warn(message, stacklevel=1)
        with blaming_backend("check that the encoder takes these tiles"):
            return self._run(batch)


def open_encoder(
    graph: Path | bytes,
    probe: NDArray[Any],
    expected: NDArray[Any] | None = None,
    *,
    tolerance: float = 2e-4,
    half: bool = False,
    backend: str = "auto",
    device: str = "auto",
    engine: Path | None = None,
    sha256: str = "",
) -> GraphRunner:
    """Open a graph with one input, whose first axis counts tiles. A named backend or device is never replaced.

    Args:
        graph: A path, beside which external weights may lie, or the file's content.
        probe: A batch of the shape and type to come. If the graph fixes the number of rows, it has that many.
        expected: The right output for `probe`; by default, the CPU's. Each row of a backend's own output must be
            within `tolerance` of it, relative to the row's norm. A GPU shows that in a child process first.
        half: Whether the graph computes in fp16.
        backend: "native" means "auto", since our kernels run no encoders.
        engine: Where TensorRT keeps its engine between runs.
        sha256: Of the graph with its external weights; by default, of the graph's own file.
    """
    check_choices(backend, device, None)
    named = backend if backend in ("tensorrt", "onnxruntime") else None
    choices = [choice for choice in _CHOICES if named in (None, choice[0]) and device in ("auto", choice[1])]
    if _CPU in choices and not cuda.gpu_expected():
        choices = [_CPU]
    if choices != [_CPU] and not sha256:
        sha256 = hashlib.sha256(graph).hexdigest() if isinstance(graph, bytes) else file_sha256(graph)

    passed_over: dict[str, str] = {}
    with TemporaryDirectory() as folder:
        setup = _EncoderSetup(
            graph, sha256, probe, expected, tolerance, half, engine or Path(folder, "engine")
        )
        if expected is None:
            with blaming_backend("check that the encoder takes these tiles"):
                on_cpu = setup.open(*_CPU)
                setup = replace(setup, expected=on_cpu(probe))
            if choices == [_CPU]:
                return GraphRunner(on_cpu, *_CPU, None)
            del on_cpu  # its weights can take gigabytes
        for name, place in choices or [(backend, device)]:
            try:
                run = _open_checked(setup, name, place)
            except UnavailableError as error:
                if named or not isinstance(error, NotInstalledError):
                    passed_over[f"{name} on {place}"] = str(error)
            else:
                if passed_over:
                    warn_of_fallback(f"the encoder with {name} on {place}", place == "cpu", passed_over)
                return GraphRunner(run, name, place, (lambda: setup.open(*_CPU)) if _CPU in choices else None)
    raise UnavailableError(explain_failures(passed_over, "cannot use"))


def _open_checked(setup: _EncoderSetup, backend: str, device: str) -> Encode:
    require_backend(backend, device)
    if device == "cuda":
        key = f"{backend} {setup.sha256} {setup.probe.shape} {setup.tolerance} {setup.half}"
        if failure := verdict(_self_test, setup, backend, key=key, seconds=_SELF_TEST_SECONDS):
            raise UnavailableError(failure)
    return setup.open(backend, device)


def _self_test(setup: _EncoderSetup, backend: str) -> None:
    setup.open(backend, "cuda")
