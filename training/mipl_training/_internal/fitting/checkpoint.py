"""`model.pt`: a trained model as tensors and plain values, and the PyTorch reference that runs it."""

import io
import warnings
import zipfile
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from mipl_ext._torch_settings import repeatable
from mipl_runtime._internal.backends import predict_bags
from mipl_runtime._internal.bags import Bags, Readings
from mipl_runtime._internal.base import (
    BagError,
    Floats,
    InputError,
    StrPath,
    check_bags,
    first_line,
    naming,
    open_file,
    write_file,
)
from mipl_runtime._internal.diagnostics import Provenance, TrainingFingerprints, feature_limits
from mipl_runtime._internal.model import (
    Architecture,
    Limits,
    Novelty,
    Prediction,
    ReaderModel,
    check_finite,
    posterior_from_votes,
)
from mipl_training._internal.fitting.novelty import fit_novelty
from mipl_training._internal.methods import (
    AttentionModel,
    Model,
    Promipl,
    build_model,
    reader_model,
    settings_of,
    settings_type,
)
from mipl_training._internal.steps import in_chunks

CHECKPOINT_VERSION = 2

_FORMAT = "promipl checkpoint"
_FOLDER_FLAG = 0x10  # among the attributes of a part of a zip file


@dataclass(frozen=True, eq=False)
class Checkpoint:
    model: Model
    classes: tuple[str, ...]
    generator: str | None = None  # how the training bags were made from images, if they were
    extractor: str | None = None  # what their features came from, if their files said
    calibration: tuple[float, ...] = ()  # sorted conformal scores, if bags were set aside for them
    progress: dict[str, Any] | None = None  # only while the run is unfinished: what it resumes from
    # What is kept beside the network, under names that begin with its topic, such as "novelty.mean".
    arrays: dict[str, NDArray[Any]] = field(default_factory=dict)
    texts: dict[str, tuple[str, ...]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "classes", self.provenance.classes(self.classes))

    @property
    def provenance(self) -> Provenance:
        return Provenance.stored_in(self.model.architecture.width, self.generator, self.extractor, self.texts)

    @property
    def trained_on(self) -> TrainingFingerprints:
        return TrainingFingerprints.stored_in(self.arrays)

    def also_trained_on(self, *others: "Bags | TrainingFingerprints | None") -> "Checkpoint":
        """With the fingerprints of more bags that it has learned from: calibration bags, or an initial model's."""
        known = self.trained_on
        for other in others:
            if other is not None:
                known |= TrainingFingerprints.of(other) if isinstance(other, Bags) else other
        return replace(self, arrays=self.arrays | known.arrays)

    @property
    def reader_model(self) -> ReaderModel | None:
        return ReaderModel.stored_in(self.arrays, self.texts, len(self.classes))

    @property
    def readers(self) -> tuple[str, ...]:
        return known.names if (known := self.reader_model) else ()

    def predict(
        self,
        instances: ArrayLike,
        offsets: ArrayLike,
        *,
        candidates: ArrayLike | None = None,
        attention: bool = False,
        novelty: bool = False,
    ) -> Prediction:
        """As `mipl_runtime.Classifier.predict`, computed by the modules that were trained."""
        scorer = Novelty(self.arrays) if novelty else None
        try:
            return predict_bags(self._predict, instances, offsets, candidates, attention, scorer)
        except BagError as error:
            raise self.provenance.naming_column(error) from None

    @torch.no_grad()
    def _predict(
        self, instances: ArrayLike, offsets: ArrayLike, candidates: ArrayLike | None, attention: bool
    ) -> Prediction:
        model = self.model.eval()
        architecture, device = model.architecture, model.device
        if attention and not isinstance(model, AttentionModel):
            raise InputError(f"{model.settings.method} has no attention weights")
        rows, bounds, mask = check_bags(
            instances, offsets, candidates, architecture.width, architecture.class_count
        )
        self._limits().check(rows, bounds)
        probabilities = np.empty((len(bounds) - 1, architecture.class_count), np.float32)
        posterior = None if mask is None else np.empty_like(probabilities)
        weights = np.empty((len(rows), architecture.head_count), np.float32) if attention else None
        for bags, span, *tensors in in_chunks(rows, bounds, architecture, device):
            with repeatable():
                state = model(*tensors)
            probabilities[bags] = state.logits.softmax(dim=1).cpu().numpy()
            if mask is not None and posterior is not None:
                flags = torch.tensor(mask[bags], device=device)
                inferred = model.log_posterior(state, flags).exp().cpu().numpy()
                posterior[bags] = np.where(
                    mask[bags].all(axis=1, keepdims=True), probabilities[bags], inferred
                )
            if weights is not None:
                weights[span] = state.attention.cpu().numpy()
        check_finite(probabilities, posterior)
        return Prediction(
            probabilities, probabilities.argmax(axis=1), posterior, weights, "torch", device.type
        )

    def _limits(self) -> Limits:
        width = self.model.architecture.width
        if not isinstance(self.model, AttentionModel):
            return Limits(self.arrays, width)
        scaling = self.model.encoder.scaling
        return Limits(self.arrays, width, scaling.mean.cpu().numpy(), scaling.scale.cpu().numpy())

    def posterior(self, probabilities: ArrayLike, readings: Readings) -> Floats:
        """[B, k], given the readers' votes, for a model trained with --readers. `readings` are those of `Bags`."""
        return posterior_from_votes(self.reader_model, probabilities, readings)

    def save(self, path: StrPath) -> None:
        content = {
            "format": _FORMAT,
            "version": CHECKPOINT_VERSION,
            "architecture": asdict(self.model.architecture),
            "weights": {name: tensor.cpu() for name, tensor in self.model.state_dict().items()},
            "classes": list(self.classes),
            "settings": asdict(self.model.settings),
            "generator": self.generator,
            "extractor": self.extractor,
            "calibration": list(self.calibration),
            "progress": self.progress,
            "arrays": {name: torch.tensor(array) for name, array in self.arrays.items()},
            "texts": {name: list(texts) for name, texts in self.texts.items()},
        }
        buffer = io.BytesIO()
        torch.save(content, buffer)
        write_file(Path(path), buffer.getvalue())


def finished_checkpoint(model: Model, training: Bags) -> Checkpoint:
    """A trained model, with all that it keeps of its training bags."""
    arrays = fit_novelty(training) | feature_limits(training) | TrainingFingerprints.of(training).arrays
    texts = Provenance.of(training).texts
    if isinstance(model, Promipl) and model.settings.readers and training.readings is not None:
        readers = reader_model(
            training.readings, model.reader_confusions.cpu().numpy(), model.classifier_error
        )
        arrays, texts = arrays | readers.arrays, texts | readers.texts
    return Checkpoint(
        model, training.class_names(), training.generator, training.extractor, arrays=arrays, texts=texts
    )


def load_checkpoint(path: StrPath) -> Checkpoint:
    """Read `model.pt` onto the CPU. Nothing in the file is executed."""
    with open_file(Path(path)) as file, naming(path):
        try:
            with warnings.catch_warnings(action="ignore"):  # torch's remarks on files that it then refuses
                content = torch.load(file, map_location="cpu", weights_only=True)
        except Exception:  # zip, pickle and torch each fail in their own way, and torch's advice is unsafe
            content = None
        if not isinstance(content, dict) or content.get("format") != _FORMAT:
            raise InputError("is cut off, or is not a checkpoint that mipl-train wrote")
        if not _is_intact(file):
            raise InputError("is damaged: it does not match its checksums")
        if content.get("version") not in range(1, CHECKPOINT_VERSION + 1):
            raise InputError(f"has checkpoint version {content.get('version')}, which needs a newer promipl")
        try:
            return _from_content(_upgraded(content) if content["version"] == 1 else content)
        except (KeyError, TypeError, AttributeError, RuntimeError) as error:
            raise InputError(f"is damaged, or from a newer promipl ({first_line(error)})") from None


def _is_intact(file: BinaryIO) -> bool:
    """Torch writes a checksum for each part of its archive, but reads a part without looking at it."""
    try:
        with zipfile.ZipFile(file) as archive:
            for part in archive.infolist():
                if part.external_attr & _FOLDER_FLAG:  # torch would leave its tensor unfilled
                    return False
                if part.CRC:  # a program can tell torch to write none
                    archive.read(part)
    except Exception:  # zipfile reports damage with many unrelated types
        return False
    return True


def _from_content(content: dict[str, Any]) -> Checkpoint:
    settings = settings_type(content["settings"]["method"])(**content["settings"])
    # Next to nothing is allocated for weights that the file replaces, and the caller's random state is kept.
    with torch.device("meta"), torch.random.fork_rng(devices=[]):
        model = build_model(settings, Architecture.from_dict(content["architecture"]))
    model.load_weights(content["weights"], assign=True)
    return Checkpoint(
        model.eval(),
        tuple(content["classes"]),
        content["generator"],
        content["extractor"],
        tuple(content["calibration"]),
        content["progress"],
        {name: tensor.numpy() for name, tensor in content["arrays"].items()},
        {name: tuple(texts) for name, texts in content["texts"].items()},
    )


def _upgraded(content: dict[str, Any]) -> dict[str, Any]:
    """Version 1 has every method's settings, whichever was trained, and a constant among the weights.
    Its promipl has no validation bags."""
    weights = {
        name: tensor for name, tensor in content["weights"].items() if name != "candidate_model.others"
    }
    if content["settings"]["method"] == "promipl":
        weights |= {"counted": torch.zeros(0), "calibrated_scale": torch.zeros(())}
    own = {"method", *settings_of(settings_type(content["settings"]["method"]))}
    return content | {
        "settings": {name: value for name, value in content["settings"].items() if name in own},
        "weights": weights,
        "arrays": {},
        "texts": {},
    }
