from .abmil import most_voted
from .attention import AttentionModel
from .catalogue import METHODS
from .choosing import (
    ALL_SETTINGS,
    ATTENTION_METHODS,
    build_model,
    resolve_settings,
    settings_type,
)
from .fused_step import FusedStep, can_fuse
from .model import BagState, Model
from .promipl import Promipl
from .promipl_settings import PromiplSettings
from .reader_fit import measure_reliabilities, reader_model
from .settings import AttentionSettings, GradientSettings, Settings, option_name, settings_of

__all__ = [
    "ALL_SETTINGS",
    "ATTENTION_METHODS",
    "METHODS",
    "AttentionModel",
    "AttentionSettings",
    "BagState",
    "FusedStep",
    "GradientSettings",
    "Model",
    "Promipl",
    "PromiplSettings",
    "Settings",
    "build_model",
    "can_fuse",
    "measure_reliabilities",
    "most_voted",
    "option_name",
    "reader_model",
    "resolve_settings",
    "settings_of",
    "settings_type",
]
