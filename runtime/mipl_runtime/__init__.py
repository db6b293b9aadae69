"""Classify bags with an exported model. Needs no torch."""

from mipl_runtime._internal.bags import Bags
from mipl_runtime._internal.classifier import Classifier
from mipl_runtime._internal.errors import InputError
from mipl_runtime._internal.prediction import Prediction
from mipl_runtime._internal.readers import read_bags
from mipl_runtime._internal.readers.images import read_images

__all__ = ["Bags", "Classifier", "InputError", "Prediction", "read_bags", "read_images"]
