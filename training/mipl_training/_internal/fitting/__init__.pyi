from .checkpoint import Checkpoint, finished_checkpoint, load_checkpoint
from .devices import choose_device, describe_device, keep_freed_memory, repeatable
from .estimator import MiplClassifier
from .trainer import Trainer

__all__ = [
    "Checkpoint",
    "MiplClassifier",
    "Trainer",
    "choose_device",
    "describe_device",
    "finished_checkpoint",
    "keep_freed_memory",
    "load_checkpoint",
    "repeatable",
]
