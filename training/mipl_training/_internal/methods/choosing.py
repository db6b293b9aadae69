"""From a method's name, the bags and the user's choices to settings, and from settings to a model."""

from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, get_args

import numpy as np

from mipl_runtime._internal.bags import Bags
from mipl_runtime._internal.base import InputError
from mipl_runtime._internal.model import IMAGE_SIDE, Architecture, Encoder
from mipl_training._internal.methods.catalogue import METHODS
from mipl_training._internal.methods.probe import measure_extent, sample_instances
from mipl_training._internal.methods.reader_fit import check_readings, has_votes
from mipl_training._internal.methods.settings import AttentionSettings, Preset, Settings, Survey, settings_of

if TYPE_CHECKING:
    from mipl_training._internal.methods.model import Model

_DEFAULT_METHOD = "promipl"
ATTENTION_METHODS = tuple(name for name, kind in METHODS.items() if issubclass(kind, AttentionSettings))
ALL_SETTINGS = {name: setting for kind in METHODS.values() for name, setting in settings_of(kind).items()}

_SAMPLED_INSTANCES = 512
_NEIGHBOUR_DIFFERENCE = 0.7  # at most, of that between far pixels; digits have about 0.2, and features 1
_PRESETS_BY_SHAPE: dict[tuple[int, int], Preset] = {
    (38, 13): "birdsong",
    (30, 25): "sival",
    (128, 7): "crc-sift",
}


def settings_type(method: str) -> type[Settings]:
    if not isinstance(method, str) or method not in METHODS:
        raise InputError(f"--method must be one of {', '.join(METHODS)}, not {method!r}")
    return METHODS[method]


def resolve_settings(bags: Bags, data: str = "", **chosen: Any) -> Settings:
    """The settings for training on `bags` of the data set named `data`: the defaults, then `chosen`."""
    chosen = {"method": _DEFAULT_METHOD} | chosen
    kind = settings_type(chosen["method"])
    settings = kind.choose(_survey(bags, data, chosen.get("encoder"), chosen.get("preset")), chosen)
    if chosen.get("readers"):
        check_readings(bags.readings)
    return settings


def build_model(settings: Settings, architecture: Architecture) -> "Model":
    """With starting weights from torch's global generator."""
    module, name = settings.model.split(".")
    model: Model = getattr(import_module(f"{__package__}.{module}"), name)(architecture, settings)
    return model


def _survey(bags: Bags, data: str, encoder: Encoder | None, preset: Preset | None) -> Survey:
    if bags.candidates is None:
        raise InputError(
            "training needs `candidates` [B, k], or a sheet of them as --labels; true labels are for scoring only"
        )
    class_count = bags.candidates.shape[1]
    if class_count < 2 or len(bags) < 2:
        raise InputError("training needs at least two bags and two classes")
    encoder = encoder or ("image" if _are_images(bags) else "features")
    if encoder == "image" and bags.width != IMAGE_SIDE**2:
        raise InputError(f"the image encoder takes {IMAGE_SIDE**2} pixels an instance, not {bags.width}")
    preset = preset or _nearest_preset(data, bags.width, class_count, encoder)
    if preset not in get_args(Preset):
        raise InputError(f"--preset must be one of {', '.join(get_args(Preset))}, not {preset!r}")
    candidate_count = float(bags.candidates.sum() / len(bags))
    false_labels = min(max(round(candidate_count) - 1, 1), 3)
    sizes, votes = np.diff(bags.offsets), has_votes(bags.readings)
    return Survey(
        sizes,
        bags.width,
        class_count,
        false_labels,
        encoder,
        preset,
        candidate_count,
        partial(measure_extent, bags),
        votes,
    )


def _are_images(bags: Bags) -> bool:
    """A pixel is much more like the one beside it, and the one below it, than like the one half a row away.
    That is false of an encoder's features, and the second half is false of a spectrum."""
    if bags.width != IMAGE_SIDE**2:
        return False
    sample = sample_instances(bags, _SAMPLED_INSTANCES)
    values = sample - sample.mean(axis=0, dtype=np.float64)
    beside, below, far = (
        np.square(values[:, gap:] - values[:, :-gap]).mean() for gap in (1, IMAGE_SIDE, IMAGE_SIDE // 2)
    )
    return bool(max(beside, below) < _NEIGHBOUR_DIFFERENCE * far)


def _nearest_preset(data: str, width: int, class_count: int, encoder: Encoder) -> Preset:
    """A named data set's own, else that of the benchmark with the same shape, else the real-world set's."""
    if data.startswith("fmnist-r"):
        return "fmnist"
    if encoder == "image":
        return "mnist"
    return _PRESETS_BY_SHAPE.get((width, class_count), "crc")
