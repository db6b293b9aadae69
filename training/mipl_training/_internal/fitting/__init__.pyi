from .checkpoint import Checkpoint, finished_checkpoint, load_checkpoint
from .devices import describe_device, keep_freed_memory, needing_memory, repeatable
from .estimator import MiplClassifier
from .fine_tuning import settings_after
from .module import MiplModule, MiplOutput
from .routes import Route, Routes
from .trainer import Trainer

__all__ = [
    "Checkpoint",
    "MiplClassifier",
    "MiplModule",
    "MiplOutput",
    "Route",
    "Routes",
    "Trainer",
    "describe_device",
    "finished_checkpoint",
    "keep_freed_memory",
    "load_checkpoint",
    "needing_memory",
    "repeatable",
    "settings_after",
]
