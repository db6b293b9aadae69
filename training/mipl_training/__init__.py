"""Train and evaluate MIPL models with PyTorch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mipl_training._internal.fitting import (
        Checkpoint,
        MiplClassifier,
        MiplModule,
        MiplOutput,
        load_checkpoint,
    )

__all__ = ["Checkpoint", "MiplClassifier", "MiplModule", "MiplOutput", "load_checkpoint"]


def __getattr__(name: str) -> Any:
    """Import torch on first use, so that a command can print its help, or name a missing extra, at once."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}._internal.fitting"), name)
