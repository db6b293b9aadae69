"""What a model is: its architecture, its file, and the `Prediction` that it gives."""

from mipl_runtime._internal.model.architecture import IMAGE_SIDE, VARIANCE_FLOOR, Architecture, Encoder, Heads
from mipl_runtime._internal.model.budget import default_budget
from mipl_runtime._internal.model.conformal import (
    CALIBRATED_ON,
    CLASS_ORDER,
    CalibrationKind,
    calibration_scores,
    conformal_sets,
    posterior_calibration_scores,
)
from mipl_runtime._internal.model.description import check_successor
from mipl_runtime._internal.model.flat_file import FLAT_MAGIC, FLAT_SUFFIX, coverage_entries
from mipl_runtime._internal.model.limits import Limits, find_outliers, screen_outliers
from mipl_runtime._internal.model.model_file import ModelFile
from mipl_runtime._internal.model.novelty import NOVELTY_PREFIX, Novelty, has_novelty
from mipl_runtime._internal.model.parity import Difference, measure_parity, tolerance
from mipl_runtime._internal.model.prediction import (
    PREDICTION_OUTPUTS,
    Backend,
    Output,
    Prediction,
    check_finite,
    join_predictions,
    mean_prediction,
)
from mipl_runtime._internal.model.probes import Probes, synthetic_instances
from mipl_runtime._internal.model.reader_model import ReaderModel, posterior_from_votes
from mipl_runtime._internal.model.schema import (
    CUTS,
    INPUTS,
    MENDED_ROWS,
    OUTPUTS,
    PRECISIONS,
    RANK,
    Layer,
    Precision,
    Weights,
    dense_layers,
    describe_precision,
    tensor_types,
)
from mipl_runtime._internal.model.served_tensors import SERVED_INPUTS, SERVED_OUTPUTS, ServedTensor
from mipl_runtime._internal.model.stored_weights import CONSTANT_PREFIX

__all__ = [
    "CALIBRATED_ON",
    "CLASS_ORDER",
    "CONSTANT_PREFIX",
    "CUTS",
    "FLAT_MAGIC",
    "FLAT_SUFFIX",
    "IMAGE_SIDE",
    "INPUTS",
    "MENDED_ROWS",
    "NOVELTY_PREFIX",
    "OUTPUTS",
    "PRECISIONS",
    "PREDICTION_OUTPUTS",
    "RANK",
    "SERVED_INPUTS",
    "SERVED_OUTPUTS",
    "VARIANCE_FLOOR",
    "Architecture",
    "Backend",
    "CalibrationKind",
    "Difference",
    "Encoder",
    "Heads",
    "Layer",
    "Limits",
    "ModelFile",
    "Novelty",
    "Output",
    "Precision",
    "Prediction",
    "Probes",
    "ReaderModel",
    "ServedTensor",
    "Weights",
    "calibration_scores",
    "check_finite",
    "check_successor",
    "conformal_sets",
    "coverage_entries",
    "default_budget",
    "dense_layers",
    "describe_precision",
    "find_outliers",
    "has_novelty",
    "join_predictions",
    "mean_prediction",
    "measure_parity",
    "posterior_calibration_scores",
    "posterior_from_votes",
    "screen_outliers",
    "synthetic_instances",
    "tensor_types",
    "tolerance",
]
