"""Our own fused forward pass: the core that `libmipl` is made of, as `mipl_ext` binds it."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mipl_ext import _cpu, _cuda_loader
from mipl_runtime._internal.bags import Instances, is_on_disk
from mipl_runtime._internal.base import (
    BagError,
    Floats,
    InputError,
    NotCoveredError,
    UnavailableError,
    check_bags,
    check_candidates,
    check_width,
    first_line,
)
from mipl_runtime._internal.model import ModelFile, Prediction, coverage_entries

_DLPACK_CUDA = 2
_LEGACY_STREAM = 0


def on_gpu(array: Any) -> bool:
    return hasattr(array, "__dlpack_device__") and array.__dlpack_device__()[0] == _DLPACK_CUDA


def _open_kernels(model: ModelFile, device: str, budget: int) -> Any:
    # An fp16 model with a graph is left to ONNX Runtime on a CPU, but nothing else can run one without.
    _cpu.check_coverage(coverage_entries(model), device, may_widen=model.proto is None)
    options: dict[str, Any] = {
        "standardize": model.architecture.standardize,
        "max_instances": budget,
        "arrays": model.arrays,
    }
    if device == "cpu":
        return _cpu.Model(model.weights, **options)
    return _cuda_loader.load().Model(model.weights, precision=model.precision, **options)


class NativeBackend:
    """The core checks its input as it goes, and names the bad bag. Python only converts what it refuses to take."""

    def __init__(self, model: ModelFile, device: str, budget: int) -> None:
        try:
            self._kernels = _open_kernels(model, device, budget)
        except NotCoveredError as error:
            remedy = (
                "use --backend onnxruntime"
                if model.proto is not None
                else "export model.onnx, which other backends can run"
            )
            raise NotCoveredError(
                f"the native backend does not cover this model ({error}): {remedy}"
            ) from None
        except ValueError as error:
            raise InputError(f"is damaged: {error}") from None
        except RuntimeError as error:
            raise UnavailableError(f"the native backend cannot start on {device}: {error}") from None
        self._run = self._kernels.predict
        self._architecture = model.architecture
        self._device = device

    def predict(
        self, instances: ArrayLike, offsets: ArrayLike, candidates: ArrayLike | None, attention: bool
    ) -> Prediction:
        try:
            try:
                results = self._run(instances, offsets, candidates, attention)
            except BagError:
                raise
            except (TypeError, ValueError):
                # It is handled outside this block, so that the user's error is not chained to this one.
                results = None
            if results is None:
                results = self._run_other_input(instances, offsets, candidates, bool(attention))
        except RuntimeError as error:
            raise UnavailableError(f"the native backend failed on {self._device}: {error}") from None
        return Prediction(
            results.probabilities,
            results.labels,
            results.posterior,
            results.attention,
            "native",
            self._device,
        )

    def _run_other_input(self, instances: Any, offsets: Any, candidates: Any, attention: bool) -> Any:
        if self._device == "cuda" and on_gpu(instances):
            return self._run_on_gpu_arrays(instances, offsets, candidates, attention)
        if is_on_disk(instances):
            return self._run_in_pieces(instances, candidates, attention)
        width, class_count = self._architecture.width, self._architecture.class_count
        return self._run(*check_bags(instances, offsets, candidates, width, class_count), attention)

    def _run_on_gpu_arrays(self, instances: Any, offsets: Any, candidates: Any, attention: bool) -> Any:
        try:
            return self._kernels.predict_device(instances, offsets, candidates, attention, _LEGACY_STREAM)
        except BagError:
            raise
        except TypeError:
            raise InputError(
                "on the GPU, instances must be float32 [N, d], offsets int32 or int64 and candidates bool, "
                "all contiguous and on the classifier's GPU"
            ) from None
        except (ValueError, BufferError) as error:  # a producer refuses to export with the second
            raise InputError(first_line(error)) from None

    def _run_in_pieces(self, rows: Instances, candidates: ArrayLike | None, attention: bool) -> Any:
        """Rows on disk are always one bag, which is too large to read at once."""
        check_width(rows.shape[1], self._architecture.width)
        mask = None if candidates is None else check_candidates(candidates, 1, self._architecture.class_count)

        def read(first_row: int, count: int) -> Floats:
            return np.asarray(rows[first_row : first_row + count])

        return self._kernels.predict_pieces(read, len(rows), mask, attention)
