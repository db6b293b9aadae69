"""Everything that is found out about each bag, in the input's order."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mipl_runtime._internal.backends import CHUNK_VALUES
from mipl_runtime._internal.bags import (
    UNKNOWN,
    Bags,
    Instances,
    Readings,
    Skipped,
    as_texts,
    chunk_bags,
    is_on_disk,
    naming_bags,
)
from mipl_runtime._internal.base import BagError, Floats, Indices, InputError, Mask, Texts
from mipl_runtime._internal.diagnostics import TrainingFingerprints, with_their_groups
from mipl_runtime._internal.io import skip
from mipl_runtime._internal.model import Prediction, join_predictions

Predict = Callable[..., Prediction]  # as `Classifier.predict`
Explain = Callable[[slice, Prediction], None]  # is given some of the bags' positions, and their attention
CountVotes = Callable[[Floats, Readings], Floats]  # as `Classifier.posterior`

_TOP_COUNT = 5
_EXPLAINED_VALUES = 64  # about what explaining an instance takes, in float32 values, beside its classes
_NO_PREDICTION = Prediction(np.empty((0, 0), np.float32), np.empty(0, np.int64), None, None, "", "")


class Top(NamedTuple):
    """Each bag's instances with the most attention, heaviest first. A small bag is padded with -1 and 0."""

    instances: Indices  # [B, 5], from 0 within the bag
    weights: Floats


class Source(NamedTuple):
    name: str
    bags: int  # skipped or not


@dataclass(frozen=True, eq=False)
class BagPredictions:
    """Holds no instances, so it is cheap to keep and to send."""

    ids: Texts  # of the bags that were classified
    candidates: Mask | None
    labels: Indices | None  # the true ones
    groups: Texts | None
    prediction: Prediction
    top: Top | None = None  # if they were explained
    skipped: tuple[Skipped, ...] = ()
    seconds: float = 0.0
    sources: tuple[Source, ...] = ()  # if the bags come from several files
    voted: bool = False  # whether the posterior counts the readers' votes
    sites: Texts | None = None
    readings: Readings | None = None
    trained_on: Mask | None = None  # the bags that the model has learned from, if that was looked into
    # The positions, among the bags that `classify` was given, of those it skipped.
    refused: tuple[int, ...] = ()

    def with_skipped(self, reasons: dict[str, str]) -> "BagPredictions":
        """With a last row for each of these ids."""
        rows = enumerate(reasons.items(), len(self.ids) + len(self.skipped))
        return replace(self, skipped=(*self.skipped, *(Skipped(row, *entry) for row, entry in rows)))

    def doubted(self) -> Mask:
        """Whether each prediction is none of its bag's candidates."""
        assert self.candidates is not None
        return ~self.candidates[np.arange(len(self.ids)), self.prediction.labels]

    def unscored(self) -> Mask:
        """The bags that the model has learned from, and the others of their patients."""
        if self.trained_on is None:
            return np.zeros(len(self.ids), np.bool_)
        return with_their_groups(self.trained_on, self.groups)

    def uncertainty(self) -> Floats:
        """The chance that each bag's most probable class under the posterior is wrong."""
        posterior = self.prediction.posterior
        assert posterior is not None
        is_best = np.arange(posterior.shape[1]) == posterior.argmax(axis=1)[:, None]
        others: Floats = posterior.sum(axis=1, where=~is_best)  # 1 - max would round the sure bags to ties
        return others

    def review_order(self) -> Indices:
        """The bags' positions, from the one that is most worth a second reading."""
        return np.argsort(-self.uncertainty(), kind="stable")

    def source_positions(self) -> Indices:
        """For each bag, skipped or not, which of `sources` it is from."""
        return np.repeat(np.arange(len(self.sources)), [source.bags for source in self.sources])


def classify(
    predict: Predict,
    bags: Bags,
    *,
    explain: Explain | None = None,
    skip_bad: bool = False,
    count_votes: CountVotes | None = None,
    fingerprints: TrainingFingerprints | None = None,
) -> BagPredictions:
    """With `explain`, attention is handed to it a chunk at a time, and then dropped but for the top instances."""
    start, parts, tops, trained_on = time.perf_counter(), [], [], []
    failed: dict[int, str] = {}
    chunks = _predict_chunks(predict, bags, explain is not None, failed if skip_bad else None)
    for chunk, instances, part in chunks:
        if explain is not None:
            explain(chunk, part)
            sizes = np.diff(bags.offsets[chunk.start : chunk.stop + 1])
            tops.append(_top(deciding_attention(part, sizes), sizes))
        parts.append(replace(part, attention=None))
        if fingerprints is not None:
            paused = time.perf_counter()
            trained_on.append(fingerprints.find_in_chunk(bags, chunk, instances))
            start += time.perf_counter() - paused
        del instances  # or two chunks would be in memory while the next is read
    bags = skip(bags, failed)
    prediction = join_predictions(parts) if parts else _NO_PREDICTION
    voted = False
    if parts and count_votes is not None and bags.readings is not None:
        prediction = replace(prediction, posterior=_voted_posterior(prediction, bags.readings, count_votes))
        voted = True
    return BagPredictions(
        bags.ids,
        bags.candidates,
        bags.labels,
        bags.groups,
        prediction,
        _join_tops(tops),
        bags.skipped,
        time.perf_counter() - start,
        voted=voted,
        sites=bags.sites,
        readings=bags.readings,
        trained_on=np.concatenate(trained_on) if trained_on else None,
        refused=tuple(failed),
    )


def _voted_posterior(prediction: Prediction, readings: Readings, count_votes: CountVotes) -> Floats:
    """A bag that nobody read keeps the posterior that its candidates gave."""
    posterior = count_votes(prediction.probabilities, readings)
    if prediction.posterior is not None:
        unread = np.bincount(readings.bags, minlength=len(posterior)) == 0
        posterior[unread] = prediction.posterior[unread]
    return posterior


def deciding_attention(prediction: Prediction, sizes: Indices) -> Floats:
    """[N]: the weights of the only head, or else of the head of each bag's predicted class."""
    attention = prediction.attention
    assert attention is not None
    heads = np.minimum(prediction.labels, attention.shape[1] - 1)
    weights: Floats = attention[np.arange(len(attention)), np.repeat(heads, sizes)]
    return weights


def join_bag_predictions(parts: Sequence[BagPredictions]) -> BagPredictions:
    """One after another. Beside bags with candidates, those without have every class as one."""
    skipped: list[Skipped] = []
    first = 0
    for part in parts:
        skipped += (entry._replace(position=first + entry.position) for entry in part.skipped)
        first += len(part.ids) + len(part.skipped)
    valid = [part for part in parts if len(part.ids)]
    if not valid:
        raise InputError(f"none of its bags can be used; the first, {skipped[0].id!r}, {skipped[0].reason}")
    if len(parts) == 1:
        return parts[0]

    if any(part.candidates is not None for part in valid):
        valid = [_with_candidates(part) for part in valid]

    def joined(name: str, blank: Callable[[BagPredictions], NDArray[Any]]) -> Any:
        """Texts become objects: an array of fixed width would pad each to the longest of any part."""
        if all(getattr(part, name) is None for part in valid):
            return None
        arrays = [blank(part) if (own := getattr(part, name)) is None else own for part in valid]
        return np.concatenate([own.astype(object) if own.dtype.kind == "U" else own for own in arrays])

    def filled(value: object) -> Callable[[BagPredictions], NDArray[Any]]:
        return lambda part: np.full(len(part.ids), value)

    return BagPredictions(
        joined("ids", filled("")),
        joined("candidates", filled(True)),
        joined("labels", filled(UNKNOWN)),
        joined("groups", lambda part: part.ids),
        join_predictions([part.prediction for part in valid]),
        _join_tops([part.top for part in valid if part.top is not None]),
        tuple(skipped),
        sum(part.seconds for part in parts),
        tuple(source for part in parts for source in part.sources),
        any(part.voted for part in valid),
        joined("sites", filled("")),
        _join_readings(valid),
        joined("trained_on", filled(False)),
    )


def _join_readings(parts: Sequence[BagPredictions]) -> Readings | None:
    """A name stands for one reader in all parts."""
    positions: dict[str, int] = {}
    rows, first = [], 0
    for part in parts:
        if (own := part.readings) is not None:
            places = np.array(
                [positions.setdefault(name, len(positions)) for name in own.names.tolist()], int
            )
            rows.append((own.bags + first, places[own.readers], own.named))
        first += len(part.ids)
    if not rows:
        return None
    bags, readers, named = map(np.concatenate, zip(*rows, strict=True))
    return Readings(bags, readers, named, as_texts(positions))


def _with_candidates(results: BagPredictions) -> BagPredictions:
    if results.candidates is not None:
        return results
    probabilities = results.prediction.probabilities
    prediction = replace(results.prediction, posterior=probabilities)
    return replace(results, candidates=np.ones(probabilities.shape, np.bool_), prediction=prediction)


def _join_tops(tops: Sequence[Top]) -> Top | None:
    if not tops:
        return None
    return Top(np.concatenate([top.instances for top in tops]), np.concatenate([top.weights for top in tops]))


def _predict_chunks(
    predict: Predict, bags: Bags, attention: bool, failed: dict[int, str] | None
) -> Iterator[tuple[slice, Instances, Prediction]]:
    """In order. A bag that the model refuses goes into `failed`, or raises if that is None.

    Files are read here, once for all the models and the fingerprints. A bag larger than a chunk stays on disk.
    """
    budget = readable = max(1, CHUNK_VALUES // bags.width)
    # Chunks bound what is held of each instance, and what a refusal wastes.
    if attention or failed is not None:
        budget = max(1, CHUNK_VALUES // max(bags.width, _EXPLAINED_VALUES, 4 * len(bags.class_names())))
    elif not is_on_disk(bags.instances):
        budget = len(bags.instances)
    pending = [chunk for chunk, _ in chunk_bags(bags.offsets, budget)][::-1]
    while pending:
        chunk = pending.pop()
        offsets = bags.offsets[chunk.start : chunk.stop + 1]
        instances = bags.instances[offsets[0] : offsets[-1]]
        if len(instances) <= readable:
            instances = np.asarray(instances)
        candidates = None if bags.candidates is None else bags.candidates[chunk]
        try:
            prediction = predict(instances, offsets - offsets[0], candidates=candidates, attention=attention)
        except BagError as error:
            if failed is None:
                with naming_bags(bags.ids[chunk]):
                    raise
            bad = chunk.start + error.bag
            failed[bad] = error.cause
            middle = (bad + 1 + chunk.stop) // 2  # halving keeps many bad bags from taking quadratic time
            rests = (slice(middle, chunk.stop), slice(bad + 1, middle), slice(chunk.start, bad))
            pending += [rest for rest in rests if rest.stop > rest.start]
        else:
            yield chunk, instances, prediction


def _top(weights: Floats, sizes: Indices) -> Top:
    owners = np.repeat(np.arange(len(sizes)), sizes)
    order = np.lexsort((-weights, owners))
    starts = (np.cumsum(sizes) - sizes)[:, None]
    ranks = np.arange(_TOP_COUNT)
    real = ranks < sizes[:, None]
    rows = order[np.where(real, starts + ranks, 0)]
    return Top(np.where(real, rows - starts, -1), np.where(real, weights[rows], np.float32(0)))
