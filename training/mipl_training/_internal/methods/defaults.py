"""The methods by name, and each one's default settings. docs/methods.md gives their sources.

A method's defaults also say which settings it has: any other is refused, so none is silently ignored.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, get_args

import numpy as np

from mipl_runtime._internal.bags import Bags, FileRows
from mipl_runtime._internal.base import InputError
from mipl_runtime._internal.model import IMAGE_SIDE
from mipl_training._internal.methods.settings import Preset, Settings, option_name

Values = dict[str, Any]

_BAGS_PER_STEP = 16  # for the methods that were published with one
_SPARE_INSTANCES = 16  # in the mean bag; a smaller one needs all its instances
_STEP_BYTES = 512 << 20  # for bags that are read from files


class Task(NamedTuple):
    """What defaults may depend on. Test bags and true labels are not part of it."""

    family: str  # the preset, with crc-sift as crc
    false_labels: int  # r, from 1 to 3
    image: bool
    bags: int
    instances: int

    def by_false_labels(self, **rows: tuple[float, float, float]) -> Any:
        return rows[self.family][self.false_labels - 1]


def _step_size(task: Task) -> int:
    """64 bags, or fewer for a small set, which would otherwise get too few steps."""
    return min(64, max(16, task.bags // 8))


def _quick_step_size(task: Task) -> int:
    """Up to twice that for thousands of bags, since a step of 64 small ones is nearly all overhead."""
    return max(_step_size(task), min(128, -(-task.bags // 24)))


def _promipl(task: Task) -> Values:
    shape = {
        "layers": 1,
        "embedding_width": 128,
        "attention_width": 64,
        "heads": "shared",
        "standardize": True,
    }
    weights = {"entropy_weight": 1.0, "reconstruction_weight": 1.0}
    if task.image:
        own = {"epochs": 30, "batch_size": 25, "learning_rate": 2e-3, "weight_decay": 0.01, "dropout": 0.2}
    else:
        own = {
            "epochs": 100,
            "batch_size": _quick_step_size(task),
            "learning_rate": 3e-3,
            "weight_decay": 0.3,
            "dropout": 0.4,
        }
    return shape | weights | own | {"min_temperature": 0.5}


def _promipl_plus(task: Task) -> Values:
    own: Values
    if task.image:
        own = {
            "epochs": 80,
            "batch_size": 35,
            "dropout": 0.3,
            "min_temperature": 1.5,
            "shift": 2,
            "reconstruction_weight": 0.0,
            "sharpening_weight": 1.0,
        }
    else:
        own = {
            "layers": 2,
            "heads": "class",
            "standardize": False,
            "batch_size": _step_size(task),
            "learning_rate": 1e-2,
            "dropout": 0.25,
            "instance_dropout": 0.4 if task.instances >= _SPARE_INSTANCES * task.bags else 0.0,
        }
    return _promipl(task) | {"withheld": 0.15, "sharpening_weight": 0.0, "instance_dropout": 0.0} | own


def _released(task: Task, **own: Any) -> Values:
    """What DEMIPL and its successors share."""
    shared = {"epochs": 100, "batch_size": _BAGS_PER_STEP, "learning_rate": 0.01, "weight_decay": 1e-4}
    return shared | {"dropout": 0.5, "embedding_width": 512 if task.family == "crc" else 128} | own


def _promipl_paper(task: Task) -> Values:
    return _released(
        task,
        epochs={"birdsong": 200, "sival": 200, "crc": 300}.get(task.family, 100),
        learning_rate=task.by_false_labels(mnist=(0.005, 0.005, 0.0085)) if task.family == "mnist" else 0.01,
        min_temperature={"birdsong": 0.05, "sival": 0.05, "crc": 0.5}.get(task.family, 5.0),
        entropy_weight=1.0,
        reconstruction_weight=1.0,
    )


def _demipl(task: Task) -> Values:
    values = _released(task, epochs=200 if task.family in ("sival", "crc") else 100, entropy_weight=1e-3)
    if task.family == "mnist":
        values |= {"embedding_width": 500, "learning_rate": task.by_false_labels(mnist=(0.01, 0.01, 0.05))}
    return values


def _elimipl(task: Task) -> Values:
    even, rising, tens = (0.01, 0.01, 0.01), (0.01, 0.01, 0.05), (10.0, 10.0, 10.0)
    return _released(
        task,
        learning_rate=task.by_false_labels(
            mnist=(0.05, 0.05, 0.05), fmnist=rising, birdsong=even, sival=rising, crc=even
        ),
        sparsity_weight=task.by_false_labels(
            mnist=(1.0, 1.0, 0.1), fmnist=(1.0, 1.0, 1.0), birdsong=tens, sival=tens, crc=tens
        ),
        inhibition_weight={"mnist": 0.1, "fmnist": 0.5}.get(task.family, 10.0),
    )


def _cdl(task: Task) -> Values:
    return _released(task, min_temperature=0.5 if task.family == "crc" else 0.1)


def _miplma(task: Task) -> Values:
    margin = task.by_false_labels(mnist=(0.05, 0.1, 0.01)) if task.family == "mnist" else 1.0
    return _cdl(task) | {"epochs": 200 if task.family == "crc" else 100, "margin_weight": margin}


def _fastmipl(task: Task) -> Values:
    slow = (5e-4, 5e-4, 5e-4)
    return {
        "epochs": 200 if task.family.endswith("mnist") else 500,
        "batch_size": task.bags,
        "learning_rate": task.by_false_labels(
            mnist=slow,
            fmnist=slow,
            birdsong=(1e-3, 2e-3, 5e-3),
            sival=(2e-3, 5e-3, 5e-3),
            crc=(1e-3, 1e-3, 1e-3),
        ),
        "weight_decay": 1e-4,
        "dropout": 0.5,
        "draws": task.by_false_labels(
            mnist=(40, 30, 50),
            fmnist=(30, 40, 20),
            birdsong=(10, 20, 30),
            sival=(30, 20, 30),
            crc=(10, 10, 10),
        ),
    }


def _miplgp(task: Task) -> Values:
    batch_size = max(1, 600 * task.bags // task.instances)  # a step is an exact GP on about 600 instances
    steps = 500 if task.family.endswith("mnist") else 50
    epochs = max(1, round(steps * batch_size / task.bags))
    return {"epochs": epochs, "batch_size": batch_size, "learning_rate": 0.1, "inducing_points": 1000}


def _linear(epochs: int, batch_size: int, learning_rate: float, weight_decay: float, **own: Any) -> Values:
    return {
        "epochs": epochs,
        "batch_size": batch_size,
        "learning_rate": learning_rate,
        "weight_decay": weight_decay,
        **own,
    }


_REDUCED: dict[str, Callable[[Task], Values]] = {
    "proden": lambda task: _linear(500, 256, 1e-3, 1e-5) if task.image else _linear(500, 100, 1e-2, 1e-4),
    "rc": lambda _: _linear(250, 256, 1e-3, 1e-5),
    "lws": lambda _: _linear(250, 256, 0.1, 1e-3, inhibition_weight=1.0),
    "cavl": lambda _: _linear(250, 64, 1e-3, 1e-3),
    "pl-aggd": lambda _: {"epochs": 10},
}
_ATTENTION: dict[str, Callable[[Task], Values]] = {
    "promipl": _promipl,
    "promipl-plus": _promipl_plus,
    "promipl-paper": _promipl_paper,
    "demipl": _demipl,
    "elimipl": _elimipl,
    "miplma": _miplma,
    "cdl": _cdl,
    "fastmipl": _fastmipl,
}
_DEFAULTS = {
    **_ATTENTION,
    "miplgp": _miplgp,
    **{
        f"{name}-{reduction}": values for name, values in _REDUCED.items() for reduction in ("mean", "maxmin")
    },
}

METHODS = tuple(_DEFAULTS)
ATTENTION_METHODS = tuple(_ATTENTION)


def check_method(method: str) -> None:
    if method not in METHODS:
        raise InputError(f"--method must be one of {', '.join(METHODS)}, not {method!r}")


def resolve_settings(bags: Bags, data: str = "", **chosen: Any) -> Settings:
    """The settings for training on `bags` of the data set named `data`: the defaults, then `chosen`."""
    method = chosen.get("method", "promipl")
    check_method(method)
    if bags.candidates is None:
        raise InputError(
            "training needs `candidates` [B, k], or a sheet of them as --labels; true labels are for scoring only"
        )
    if bags.candidates.shape[1] < 2 or len(bags) < 2:
        raise InputError("training needs at least two bags and two classes")
    encoder = chosen.get("encoder", "image" if bags.width == IMAGE_SIDE**2 else "features")
    if encoder == "image" and bags.width != IMAGE_SIDE**2:
        raise InputError(f"the image encoder takes {IMAGE_SIDE**2} pixels an instance, not {bags.width}")
    preset = chosen.get("preset") or _nearest_preset(data, bags.width, bags.candidates.shape[1], encoder)
    if preset not in get_args(Preset):
        raise InputError(f"--preset must be one of {', '.join(get_args(Preset))}, not {preset!r}")

    false_labels = min(max(round(bags.candidates.sum() / len(bags)) - 1, 1), 3)
    task = Task(
        preset.removesuffix("-sift"), false_labels, encoder == "image", len(bags), len(bags.instances)
    )
    values = _own_values(method, task, preset)
    if method in ATTENTION_METHODS and isinstance(bags.instances, FileRows):
        values["batch_size"] = min(values["batch_size"], _bags_that_fit(bags, values | chosen))
    if foreign := [name for name in chosen if name not in values]:
        raise InputError(f"{method} has no {option_name(foreign[0])}")
    unused: Values = {"preset": preset, "batch_size": len(bags), "learning_rate": 1.0}  # by some methods
    values = unused | values | chosen
    if method == "fastmipl" and values["batch_size"] < min(_BAGS_PER_STEP, len(bags)):
        raise InputError(
            "fastmipl standardises across a step's bags, so it needs 16: raise --batch-size, with --sample-instances"
        )
    return Settings(**values)


def own_settings(settings: Settings) -> Values:
    """Those that the method has. Its other fields are placeholders, which say nothing about the run."""
    task = Task("crc", 1, settings.encoder == "image", 1, 1)
    return {name: getattr(settings, name) for name in _own_values(settings.method, task, settings.preset)}


def _own_values(method: str, task: Task, preset: str) -> Values:
    values = {"method": method, "seed": 0} | _DEFAULTS[method](task)
    if method not in ("promipl", "promipl-plus"):  # which have no published settings
        values["preset"] = preset
    if method in ATTENTION_METHODS:
        values |= {"encoder": "image" if task.image else "features", "sample_instances": 0}
    return values


def _bags_that_fit(bags: Bags, values: Values) -> int:
    """How many bags of the mean size have a step's input and activations within the budget."""
    sizes = np.minimum(np.diff(bags.offsets), max(values["sample_instances"], 0) or len(bags.instances))
    floats = 3 * bags.width + 16 * values.get("embedding_width", 512)
    return max(1, int(_STEP_BYTES / (4 * floats * sizes.mean())))


def _nearest_preset(data: str, width: int, class_count: int, encoder: str) -> str:
    """A named data set's own, else that of the benchmark with the same shape, else the real-world set's."""
    if data.startswith("fmnist-r"):
        return "fmnist"
    by_shape = {(38, 13): "birdsong", (30, 25): "sival", (128, 7): "crc-sift"}
    return "mnist" if encoder == "image" else by_shape.get((width, class_count), "crc")
