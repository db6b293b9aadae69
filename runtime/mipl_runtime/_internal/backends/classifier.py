"""The public way to run an exported model."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from mipl_runtime._internal.backends.from_disk import predict_bags
from mipl_runtime._internal.backends.selection import check_choices, select
from mipl_runtime._internal.bags import Readings
from mipl_runtime._internal.base import BagError, Floats, Mask, StrPath, naming
from mipl_runtime._internal.diagnostics import Centre, TrainingFingerprints
from mipl_runtime._internal.model import (
    CALIBRATED_ON,
    ModelFile,
    Novelty,
    Prediction,
    ReaderModel,
    Weights,
    conformal_sets,
    has_novelty,
    posterior_from_votes,
)

if TYPE_CHECKING:
    from mipl_runtime._internal.backends.encoder_file import ExportedEncoder


class Classifier:
    """An exported model, ready to run. Make one with `Classifier.load`.

    It is safe to share between threads, to pickle, and to use in a forked child.
    """

    def __init__(
        self, model: ModelFile, path: Path, backend: str, device: str, max_instances: int | None
    ) -> None:
        engine = path.absolute().with_suffix(".engine")
        with naming(path):
            self._reader_model = ReaderModel.stored_in(model.arrays, model.texts, len(model.classes))
            self.provenance = model.provenance
            self.trained_on = TrainingFingerprints.stored_in(model.arrays)
            self.centre = Centre.stored_in(model.arrays, model.architecture.width)
            selection = select(model, backend, device, max_instances, engine)
        self._arguments = (model, path.absolute(), backend, device, max_instances)
        self.classes: tuple[str, ...] = self.provenance.classes(model.classes)
        self.width: int = model.architecture.width
        self.precision: str = model.precision
        self.checkpoint_sha256: str = model.checkpoint_sha256
        self.generator: str | None = model.generator
        self.extractor: str | None = model.extractor
        self.ordinal: bool = model.ordinal
        self.feature_means: Floats = model.weights[Weights.MEAN]  # [d], of the training instances
        self.has_novelty: bool = has_novelty(model.arrays)
        self.readers: tuple[str, ...] = self._reader_model.names if self._reader_model else ()
        self.calibrated_on: str | None = (
            model.texts.get(CALIBRATED_ON, ("strict",))[0] if model.calibration else None
        )
        self.backends: dict[str, str] = selection.names  # by device, such as {"cpu": "native"}
        self._predict = selection.backend.predict
        self._arrays = model.arrays
        self._calibration = model.calibration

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
        return cls(ModelFile.read(Path(path)), Path(path), backend, device, max_instances)

    def __reduce__(self) -> tuple[object, ...]:
        """A pickle holds the model and the choices, and not the backend: that is chosen and checked anew."""
        return type(self), self._arguments

    def predict(
        self,
        instances: ArrayLike,
        offsets: ArrayLike,
        *,
        candidates: ArrayLike | None = None,
        attention: bool = False,
        novelty: bool = False,
        coverage: float | None = None,
        readings: Readings | None = None,
    ) -> Prediction:
        """Classify the bags `instances[offsets[i]:offsets[i + 1]]`. Bad input raises `InputError`.

        `instances` is [N, width] and `offsets` is [B + 1]. With `candidates` [B, k], flags in the order of
        `classes`, the result has a posterior. With `novelty`, it tells how unlike the training bags each is.
        With `coverage` it has label sets, and with `readings` the posterior that counts the readers' votes.
        Contiguous float32 instances are used without a copy.
        """
        try:
            if type(instances) is np.ndarray and not novelty:  # the usual call, of only microseconds
                prediction = self._predict(instances, offsets, candidates, attention)
            else:
                scorer = self.novelty if novelty else None
                prediction = predict_bags(self._predict, instances, offsets, candidates, attention, scorer)
        except BagError as error:
            raise self.provenance.naming_column(error) from None
        if coverage is None and readings is None:
            return prediction
        return self.complete(prediction, coverage=coverage, readings=readings)

    def complete(
        self, prediction: Prediction, *, coverage: float | None = None, readings: Readings | None = None
    ) -> Prediction:
        """Add the outputs that follow from the probabilities. A server does so for each request of a batch."""
        if coverage is not None:
            prediction.label_sets = self.label_sets(prediction.probabilities, coverage)
        if readings is not None:
            prediction.vote_posterior = self.posterior(prediction.probabilities, readings)
        return prediction

    def label_sets(self, probabilities: ArrayLike, coverage: float) -> Mask:
        """[B, k] flags: sets that hold the true class for at least `coverage` of bags like the calibration bags."""
        return conformal_sets(
            probabilities, self._calibration, coverage, class_count=len(self.classes), ordinal=self.ordinal
        )

    def posterior(self, probabilities: ArrayLike, readings: Readings) -> Floats:
        """[B, k], given the readers' votes, for a model trained with --readers. `readings` are those of `Bags`."""
        return posterior_from_votes(self._reader_model, probabilities, readings)

    @cached_property
    def novelty(self) -> Novelty:
        return Novelty(self._arrays)

    @cached_property
    def encoder(self) -> "ExportedEncoder | None":
        """The encoder of images or slides that was exported with the model. `read_images` takes it."""
        from mipl_runtime._internal.backends.encoder_file import ExportedEncoder

        model, path, backend, *_ = self._arguments
        return ExportedEncoder.of(model, path, backend)
