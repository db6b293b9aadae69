"""One model, or several whose answers are averaged."""

import warnings
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mipl_runtime._internal.backends import Classifier
from mipl_runtime._internal.bags import Readings
from mipl_runtime._internal.base import Floats, Indices, InputError
from mipl_runtime._internal.model import Prediction

_BY_CLASS = ("probabilities", "posterior", "attention")


class Ensemble:
    """Its classes are in the first model's order. `paths` name the `members` in messages."""

    def __init__(self, members: Sequence[Classifier], paths: Sequence[Path]) -> None:
        self.members = members
        self.first = members[0]
        for position, (member, path) in enumerate(zip(members, paths, strict=True)):
            _check_alike(member, path, self.first, paths[0])
            for earlier, name in zip(members[:position], paths, strict=False):
                if earlier.checkpoint_sha256 and earlier.checkpoint_sha256 == member.checkpoint_sha256:
                    warnings.warn(f"{path} is the same model as {name}, which so counts twice", stacklevel=1)
        places = {name: place for place, name in enumerate(self.first.classes)}
        self._places = [np.array([places[name] for name in member.classes]) for member in members]

    def predict(
        self, instances: ArrayLike, offsets: ArrayLike, *, candidates: ArrayLike | None = None, **asked: Any
    ) -> Prediction:
        """As `Classifier.predict`. Each array of the result is the mean of the members'."""
        if len(self.members) == 1:
            return self.first.predict(instances, offsets, candidates=candidates, **asked)
        parts = []
        for member, places in zip(self.members, self._places, strict=True):
            own = None if candidates is None else np.asarray(candidates)[:, places]
            parts.append(_reordered(member.predict(instances, offsets, candidates=own, **asked), places))
        names = [field.name for field in fields(Prediction) if field.name != "labels"]
        mean = {name: _mean([getattr(part, name) for part in parts]) for name in names}
        return Prediction(labels=mean["probabilities"].argmax(axis=1), **mean)

    def posterior(self, probabilities: Floats, readings: Readings) -> Floats:
        """As `Classifier.posterior`: the mean over the members' views of the readers."""
        parts = []
        for member, places in zip(self.members, self._places, strict=True):
            own = member.posterior(
                probabilities[:, places], replace(readings, named=readings.named[:, places])
            )
            parts.append(own[:, places.argsort()])
        posterior: Floats = _mean(parts)
        return posterior


def _check_alike(member: Classifier, path: Path, first: Classifier, first_path: Path) -> None:
    if odd := set(member.classes) ^ set(first.classes):
        cause = f"only one of them has the class {min(odd)!r}"
    elif member.width != first.width:
        cause = f"they take {member.width} and {first.width} features"
    elif member.generator != first.generator:
        cause = "their bags come from different generators"
    elif bool(member.readers) != bool(first.readers):
        cause = "only one of them was trained with --readers"
    else:
        return
    raise InputError(f"{path}: cannot be averaged with {first_path}: {cause}")


def _reordered(prediction: Prediction, places: Indices) -> Prediction:
    """With a member's classes moved to their `places` in the ensemble. A lone attention head stays as it is."""
    arrays = {name: getattr(prediction, name) for name in _BY_CLASS}
    order = places.argsort()
    moved = {
        name: array[:, order] for name, array in arrays.items() if array is not None and array.shape[1] > 1
    }
    return replace(prediction, **moved)


def _mean(values: Sequence[Any]) -> Any:
    if values[0] is None:
        return None
    if isinstance(values[0], str):
        return " and ".join(dict.fromkeys(values))
    return sum(values) / np.float32(len(values))  # a lone attention head stands for each class's
