"""One `Model` class for each method."""

from importlib import import_module

from mipl_training._internal.methods.model import Model

# By module, so that a method's libraries are needed only when it is used.
_CLASSES = {
    "promipl": "promipl.Promipl",
    "promipl-plus": "promipl_plus.PromiplPlus",
    "promipl-paper": "promipl_paper.PromiplPaper",
    "demipl": "released.Demipl",
    "elimipl": "released.Elimipl",
    "miplma": "released.Miplma",
    "cdl": "released.Cdl",
    "fastmipl": "fastmipl.Fastmipl",
    "miplgp": "miplgp.Miplgp",
    "proden": "linear.Proden",
    "rc": "linear.Rc",
    "lws": "linear.Lws",
    "cavl": "linear.Cavl",
    "pl-aggd": "pl_aggd.PlAggd",
}


def model_class(method: str) -> type[Model]:
    module, name = _CLASSES[method.removesuffix("-mean").removesuffix("-maxmin")].split(".")
    found: type[Model] = getattr(import_module(f"{__package__}.{module}"), name)
    return found
