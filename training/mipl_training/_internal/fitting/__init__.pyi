from .checkpoint import Checkpoint, finished_checkpoint, load_checkpoint
from .devices import describe_device, keep_freed_memory, needing_memory
from .estimator import MiplClassifier
from .fallbacks import Fallbacks, Route
from .fine_tuning import settings_after
from .module import MiplModule, MiplOutput
from .novelty import fit_novelty
from .trainer import Trainer

__all__ = [
    "Checkpoint",
    "Fallbacks",
    "MiplClassifier",
    "MiplModule",
    "MiplOutput",
    "Route",
    "Trainer",
    "describe_device",
    "finished_checkpoint",
    "fit_novelty",
    "keep_freed_memory",
    "load_checkpoint",
    "needing_memory",
    "settings_after",
]
