"""Classify bags with an exported model. Needs no torch."""

from mipl_runtime.bags import Bags
from mipl_runtime.classifier import Classifier
from mipl_runtime.errors import InputError
from mipl_runtime.prediction import Prediction
from mipl_runtime.readers import read_bags
from mipl_runtime.readers.images import read_images

__all__ = ["Bags", "Classifier", "InputError", "Prediction", "read_bags", "read_images"]
