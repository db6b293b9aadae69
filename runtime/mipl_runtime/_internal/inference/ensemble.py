"""One model, or several whose predictions are averaged."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import or_
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mipl_runtime._internal.backends import Classifier
from mipl_runtime._internal.bags import Bags, Readings
from mipl_runtime._internal.base import Floats, InputError
from mipl_runtime._internal.diagnostics import BagMeans, CohortShift, Provenance, measure_shift
from mipl_runtime._internal.model import Prediction, mean_prediction
from mipl_runtime._internal.predictions import BagPredictions


class Ensemble:
    """Its classes are in the first model's order. `paths` name the `members` in messages."""

    def __init__(self, members: Sequence[Classifier], paths: Sequence[Path]) -> None:
        self.members = members
        self.first = members[0]
        for position, (member, path) in enumerate(zip(members, paths, strict=True)):
            for earlier, name in zip(members[:position], paths, strict=False):
                if cause := _obstacle(member, earlier):
                    raise InputError(f"{path}: cannot be averaged with {name}: {cause}")
        self.has_novelty = all(member.has_novelty for member in members)
        self.trained_on = reduce(or_, (member.trained_on for member in members))
        places = {name: place for place, name in enumerate(self.first.classes)}
        self._places = [np.array([places[name] for name in member.classes]) for member in members]

    def unconfirmed_source(self, bags: Bags) -> str | None:
        """As `Provenance.unconfirmed_source`, for any member."""
        theirs = Provenance.of(bags)
        return next(filter(None, (one.provenance.unconfirmed_source(theirs) for one in self.members)), None)

    def adapt(self, bags: Bags) -> Bags:
        """In the form that every member takes."""
        for member in self.members:
            bags = member.provenance.adapt(bags)
        return bags

    def predict(
        self, instances: ArrayLike, offsets: ArrayLike, *, candidates: ArrayLike | None = None, **asked: Any
    ) -> Prediction:
        """As `Classifier.predict`. Each array of the result is the mean of the members'."""
        if len(self.members) == 1:
            return self.first.predict(instances, offsets, candidates=candidates, **asked)
        parts = []
        for member, places in zip(self.members, self._places, strict=True):
            own = None if candidates is None else np.asarray(candidates)[:, places]
            parts.append(member.predict(instances, offsets, candidates=own, **asked))
        return mean_prediction(parts, [places.argsort() for places in self._places])

    def posterior(self, probabilities: Floats, readings: Readings) -> Floats:
        """As `Classifier.posterior`: the mean over the members' views of the readers."""
        posterior = np.zeros_like(probabilities)
        for member, places in zip(self.members, self._places, strict=True):
            own = replace(readings, named=readings.named[:, places])
            posterior[:, places] += member.posterior(probabilities[:, places], own)
        return posterior / np.float32(len(self.members))

    def shifts(self, results: BagPredictions, name: str, means: Sequence[BagMeans]) -> dict[str, CohortShift]:
        """Of all the bags under `name`, and then of each file that differs though they as a whole do not."""
        novelty, unfamiliar = results.prediction.novelty, results.prediction.unfamiliar
        assert novelty is not None
        assert unfamiliar is not None
        references = min(member.novelty.reference_bags for member in self.members)
        cohort = BagMeans.join(means)
        distances = [member.centre.distance(cohort) for member in self.members if member.centre]
        distance = float(np.mean(known)) if (known := [one for one in distances if one is not None]) else None
        shifts = {name: measure_shift(novelty, unfamiliar, results.groups, references, distance)}
        if results.sources[1:] and not shifts[name].differs:
            places = np.delete(results.source_positions(), [entry.position for entry in results.skipped])
            bounds = np.searchsorted(places, np.arange(len(results.sources) + 1))
            for source, start, stop in zip(results.sources, bounds[:-1], bounds[1:], strict=True):
                # Among many small files, some would differ by chance. So only their unfamiliar bags are counted.
                own = novelty[start:stop], unfamiliar[start:stop]
                if stop > start and (shift := measure_shift(*own, None, 0)).differs:
                    shifts[source.name] = shift
        return shifts


def _obstacle(one: Classifier, other: Classifier) -> str | None:
    if one.checkpoint_sha256 and one.checkpoint_sha256 == other.checkpoint_sha256:
        return "they are the same model, which would count twice"
    if odd := set(one.classes) ^ set(other.classes):
        return f"only one of them has the class {min(odd)!r}"
    if one.provenance.bag_by != other.provenance.bag_by:
        return "only one of them was trained with --bag-by group"
    if bool(one.readers) != bool(other.readers):
        return "only one of them was trained with --readers"
    return one.provenance.mismatch(other.provenance)
