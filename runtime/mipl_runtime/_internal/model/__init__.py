"""What a model is: its architecture, its file, and the `Prediction` that it gives."""

from mipl_runtime._internal.model.architecture import IMAGE_SIDE, VARIANCE_FLOOR, Architecture, Encoder, Heads
from mipl_runtime._internal.model.budget import default_budget
from mipl_runtime._internal.model.conformal import calibration_scores, conformal_sets
from mipl_runtime._internal.model.model_file import (
    CONSTANT_PREFIX,
    CUTS,
    ModelFile,
    Precision,
    Probes,
    file_sha256,
)
from mipl_runtime._internal.model.parity import measure_parity
from mipl_runtime._internal.model.prediction import (
    OVERFLOWS,
    Backend,
    Prediction,
    check_finite,
    join_predictions,
)

__all__ = [
    "CONSTANT_PREFIX",
    "CUTS",
    "IMAGE_SIDE",
    "OVERFLOWS",
    "VARIANCE_FLOOR",
    "Architecture",
    "Backend",
    "Encoder",
    "Heads",
    "ModelFile",
    "Precision",
    "Prediction",
    "Probes",
    "calibration_scores",
    "check_finite",
    "conformal_sets",
    "default_budget",
    "file_sha256",
    "join_predictions",
    "measure_parity",
]
