"""Our own fused forward pass, from `mipl_ext`."""

from typing import Any

from numpy.typing import ArrayLike

from mipl_runtime._internal.base import BagError, InputError, UnavailableError, check_bags, first_line
from mipl_runtime._internal.model import OVERFLOWS, ModelFile, Prediction

_DLPACK_CUDA = 2
_LEGACY_STREAM = 0


class NotCoveredError(UnavailableError):
    """The kernels do not cover this model, which is no fault of the installation."""

    def __init__(self, cause: object) -> None:
        super().__init__(f"the native backend does not cover this model ({cause}): use --backend onnxruntime")


def on_gpu(array: Any) -> bool:
    return hasattr(array, "__dlpack_device__") and array.__dlpack_device__()[0] == _DLPACK_CUDA


def _open_kernels(model: ModelFile, device: str, budget: int) -> Any:
    options: dict[str, Any] = {"standardize": model.architecture.standardize, "max_instances": budget}
    architecture = model.architecture
    if architecture.channels:
        raise NotCoveredError("it has convolutions")
    if len(architecture.layers) > 2 or len(set(architecture.layers)) > 1:
        raise NotCoveredError("its encoder is not one or two layers of one width")
    if architecture.scorer != "gated" or architecture.sigmoid_weights or architecture.bounded_logits:
        raise NotCoveredError("its attention or classifier is not PROMIPL's")
    if device == "cpu":
        if model.precision != "fp32":
            raise NotCoveredError("it is fp16, which a CPU cannot compute in")
        from mipl_ext import _cpu

        return _cpu.Model(model.weights, **options)
    try:
        import mipl_ext._cuda as _cuda
    except ImportError:
        raise UnavailableError("promipl was built without CUDA: reinstall it with nvcc on PATH") from None
    return _cuda.Model(model.weights, precision=model.precision, **options)


class NativeBackend:
    """The kernels check their input as they go. Python only converts it or explains, after they refuse."""

    def __init__(self, model: ModelFile, device: str, budget: int) -> None:
        try:
            self._kernels = _open_kernels(model, device, budget)
        except InputError:
            raise
        except NotImplementedError as error:
            raise NotCoveredError(error) from None
        except ValueError as error:
            raise InputError(f"is damaged: {error}") from None
        except RuntimeError as error:
            raise UnavailableError(
                f"the native backend cannot start on {device} ({error}): try --device cpu"
            ) from None
        self._run = self._kernels.predict
        self._architecture = model.architecture
        self._device = device

    def predict(
        self, instances: ArrayLike, offsets: ArrayLike, candidates: ArrayLike | None, attention: bool
    ) -> Prediction:
        try:
            probabilities, labels, posterior, weights = self._run(instances, offsets, candidates, attention)
        except (TypeError, ValueError):
            pass  # handled outside this block, so that the user's error has no kernel error chained to it
        except RuntimeError as error:
            raise self._failure(error) from None
        else:
            return Prediction(probabilities, labels, posterior, weights, "native", self._device)
        retry = self._run_on_gpu_arrays if self._device == "cuda" and on_gpu(instances) else self._run_checked
        try:
            probabilities, labels, posterior, weights = retry(instances, offsets, candidates, bool(attention))
        except RuntimeError as error:
            raise self._failure(error) from None
        return Prediction(probabilities, labels, posterior, weights, "native", self._device)

    def _failure(self, error: RuntimeError) -> UnavailableError:
        return UnavailableError(
            f"the native backend failed on {self._device} ({first_line(error)}): "
            "lower max_instances, or try another device"
        )

    def _run_on_gpu_arrays(self, instances: Any, offsets: Any, candidates: Any, attention: bool) -> Any:
        try:
            return self._kernels.predict_device(instances, offsets, candidates, attention, _LEGACY_STREAM)
        except TypeError:
            raise InputError(
                "on the GPU, instances must be float32 [N, d], offsets int32 or int64 and candidates bool, "
                "all contiguous and on the classifier's GPU"
            ) from None
        except (ValueError, BufferError) as error:  # a producer refuses to export with the second
            raise InputError(first_line(error)) from None

    def _run_checked(
        self, instances: ArrayLike, offsets: ArrayLike, candidates: ArrayLike | None, attention: bool
    ) -> Any:
        architecture = self._architecture
        rows, bounds, mask = check_bags(
            instances, offsets, candidates, architecture.width, architecture.class_count
        )
        try:
            return self._run(rows, bounds, mask, attention)
        except ValueError:
            low, high = 0, len(bounds) - 1
        while high - low > 1:  # the input is sound, so some bag overflowed: bisect for the first
            middle = (low + high) // 2
            flags = None if mask is None else mask[low:middle]
            try:
                self._run(
                    rows[bounds[low] : bounds[middle]], bounds[low : middle + 1] - bounds[low], flags, False
                )
                low = middle
            except ValueError:
                high = middle
        raise BagError(low, OVERFLOWS)
