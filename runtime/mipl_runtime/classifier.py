"""The public way to run an exported model."""

from pathlib import Path

from numpy.typing import ArrayLike

from mipl_runtime.backends.selection import Selection, check_choices, select
from mipl_runtime.errors import naming
from mipl_runtime.files import StrPath
from mipl_runtime.model_file import ModelFile
from mipl_runtime.prediction import Prediction


class Classifier:
    """An exported model, ready to run. Make one with `Classifier.load`; it is safe to share between threads."""

    def __init__(self, model: ModelFile, selection: Selection) -> None:
        self.classes: tuple[str, ...] = model.classes
        self.width: int = model.architecture.width
        self.precision: str = model.precision
        self.checkpoint_sha256: str = model.checkpoint_sha256
        self.generator: str | None = model.generator
        self.backends: dict[str, str] = selection.names  # by device, such as {"cpu": "native"}
        self._predict = selection.backend.predict

    @classmethod
    def load(
        cls, path: StrPath, *, backend: str = "auto", device: str = "auto", max_instances: int | None = None
    ) -> "Classifier":
        """Open `model.onnx`, and check the backend against the PyTorch results that the file carries.

        `backend` is "auto", "native", "onnxruntime" or "tensorrt", and `device` is "auto", "cpu" or "cuda".
        One that is named and missing is an `InputError`, never replaced by another. `max_instances` bounds
        the instances in flight, and so the working memory; a larger bag is streamed.
        """
        check_choices(backend, device, max_instances)
        path = Path(path)
        model = ModelFile.read(path)
        with naming(path):
            return cls(model, select(model, backend, device, max_instances, path.with_suffix(".engine")))

    def predict(
        self,
        instances: ArrayLike,
        offsets: ArrayLike,
        *,
        candidates: ArrayLike | None = None,
        attention: bool = False,
    ) -> Prediction:
        """Classify the bags `instances[offsets[i]:offsets[i + 1]]`. Bad input raises `InputError`.

        `instances` is [N, width] and `offsets` is [B + 1]. With `candidates` [B, k], flags in the order of
        `classes`, the result has a posterior. Contiguous float32 instances are used without a copy.
        """
        return self._predict(instances, offsets, candidates, attention)
