"""`model.pt`: a trained model as tensors and plain values, and the PyTorch reference that runs it."""

import io
import warnings
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from mipl_runtime._internal.backends import predict_from_files
from mipl_runtime._internal.bags import FileRows
from mipl_runtime._internal.base import (
    InputError,
    StrPath,
    check_bags,
    first_line,
    naming,
    open_input,
    write_file,
)
from mipl_runtime._internal.model import Architecture, Prediction, check_finite
from mipl_training._internal.fitting.devices import repeatable
from mipl_training._internal.methods import AttentionModel, Model, Settings, model_class
from mipl_training._internal.steps import in_chunks

CHECKPOINT_VERSION = 1

_FORMAT = "promipl checkpoint"


@dataclass(frozen=True, eq=False)
class Checkpoint:
    model: Model
    classes: tuple[str, ...]
    generator: str | None = None  # how the training bags were made from images, if they were
    extractor: str | None = None  # what their features came from, if their files said
    calibration: tuple[float, ...] = ()  # sorted conformal scores, if bags were set aside for them
    progress: dict[str, Any] | None = None  # only while the run is unfinished: what it resumes from

    def predict(
        self,
        instances: ArrayLike,
        offsets: ArrayLike,
        *,
        candidates: ArrayLike | None = None,
        attention: bool = False,
    ) -> Prediction:
        """As `mipl_runtime.Classifier.predict`, computed by the modules that were trained."""
        if isinstance(instances, FileRows):
            return predict_from_files(self._predict, self._predict, instances, offsets, candidates, attention)
        return self._predict(instances, offsets, candidates, attention)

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
        }
        buffer = io.BytesIO()
        torch.save(content, buffer)
        write_file(Path(path), buffer.getvalue())


def load_checkpoint(path: StrPath) -> Checkpoint:
    """Read `model.pt` onto the CPU. Nothing in the file is executed."""
    with open_input(Path(path)) as file, naming(path):
        try:
            with warnings.catch_warnings(action="ignore"):  # torch's remarks on files that it then refuses
                content = torch.load(file, map_location="cpu", weights_only=True)
        except Exception:  # zip, pickle and torch each fail in their own way, and torch's advice is unsafe
            content = None
        if not isinstance(content, dict) or content.get("format") != _FORMAT:
            raise InputError("is cut off, or is not a checkpoint that mipl-train wrote")
        if content.get("version") not in range(1, CHECKPOINT_VERSION + 1):
            raise InputError(f"has checkpoint version {content.get('version')}, which needs a newer promipl")
        try:
            settings = Settings(**content["settings"])
            with torch.device("meta"):  # nothing is allocated, or drawn, for weights that the file replaces
                model = model_class(settings.method)(
                    Architecture.from_dict(content["architecture"]), settings
                )
            model.load_weights(content["weights"], assign=True)
            return Checkpoint(
                model.eval(),
                tuple(content["classes"]),
                content["generator"],
                content["extractor"],
                tuple(content["calibration"]),
                content["progress"],
            )
        except (KeyError, TypeError, RuntimeError) as error:
            raise InputError(f"is damaged, or from a newer promipl ({first_line(error)})") from None
