"""The ways to run a model, and the `Classifier` that chooses among them."""

from mipl_runtime._internal.backends.classifier import Classifier
from mipl_runtime._internal.backends.cuda import gpu_present
from mipl_runtime._internal.backends.doctor import doctor_report
from mipl_runtime._internal.backends.engine import WHOLE, build_engine, engine_budget, tensorrt_library
from mipl_runtime._internal.backends.from_disk import CHUNK_VALUES, predict_from_files
from mipl_runtime._internal.backends.native import NotCoveredError
from mipl_runtime._internal.backends.onnxruntime import library
from mipl_runtime._internal.backends.selection import PREFERENCE, BackendName, DeviceName, open_backend

__all__ = [
    "CHUNK_VALUES",
    "PREFERENCE",
    "WHOLE",
    "BackendName",
    "Classifier",
    "DeviceName",
    "NotCoveredError",
    "build_engine",
    "doctor_report",
    "engine_budget",
    "gpu_present",
    "library",
    "open_backend",
    "predict_from_files",
    "tensorrt_library",
]
