from .attention import AttentionModel
from .defaults import ATTENTION_METHODS, METHODS, check_method, own_settings, resolve_settings
from .model import BagState, Model
from .promipl import Promipl
from .registry import model_class
from .settings import Settings, option_name

__all__ = [
    "ATTENTION_METHODS",
    "METHODS",
    "AttentionModel",
    "BagState",
    "Model",
    "Promipl",
    "Settings",
    "check_method",
    "model_class",
    "option_name",
    "own_settings",
    "resolve_settings",
]
