"""Everything that is said about each bag, as named columns in the input's order."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mipl_runtime._internal.answers.heat_maps import HeatMaps
from mipl_runtime._internal.backends import CHUNK_VALUES
from mipl_runtime._internal.bags import UNKNOWN, Bags, Skipped, chunk_bags, naming_bags
from mipl_runtime._internal.base import BagError, Floats, Indices, InputError, Mask, Texts
from mipl_runtime._internal.model import Prediction, join_predictions
from mipl_runtime._internal.readers import kept_positions, skip

Columns = dict[str, NDArray[Any]]  # [B] each, or [B, k], or [B, _TOP_COUNT]

_TOP_COUNT = 5
_NO_PREDICTION = Prediction(np.empty((0, 0), np.float32), np.empty(0, np.int64), None, None, "", "")


@dataclass(frozen=True, eq=False)
class Answers:
    """Holds no instances, so it is cheap to keep and to send."""

    ids: Texts  # of the bags that were classified
    candidates: Mask | None
    labels: Indices | None  # the true ones
    prediction: Prediction
    top: Columns  # empty unless explained
    skipped: tuple[Skipped, ...]
    seconds: float
    heat_maps: int
    sources: Texts | None = None  # for each bag, skipped or not, if they come from several files

    def columns(
        self, classes: Sequence[str], label_sets: Mask | None = None, *, errors: bool = False
    ) -> Columns:
        """With `errors`, the skipped bags have their rows too: empty, but for the reason."""
        names, prediction = np.array(classes, np.str_), self.prediction
        columns: Columns = {
            "id": self.ids,
            "label": names[prediction.labels],
            "confidence": prediction.probabilities.max(axis=1),
            "probabilities": prediction.probabilities,
        }
        if prediction.posterior is not None and self.candidates is not None:
            columns["candidate"] = names[prediction.posterior.argmax(axis=1)]
            columns["doubted"] = ~self.candidates[np.arange(len(self.ids)), prediction.labels]
            columns["posterior"] = prediction.posterior
        if label_sets is not None:
            columns["label_set"] = label_sets
        columns |= self.top
        if errors:
            columns = _with_skipped(columns, self.skipped)
        return columns if self.sources is None else columns | {"source": self.sources}


def answer(
    predict: Callable[..., Prediction], bags: Bags, *, maps: HeatMaps | None = None, skip_bad: bool = False
) -> Answers:
    """With `maps`, each bag's attention is drawn, and then dropped but for its top instances."""
    start, parts, tops = time.perf_counter(), [], []
    failed: dict[int, str] = {}
    for chunk, part in _predict_chunks(predict, bags, maps is not None, failed if skip_bad else None):
        if maps is not None and part.attention is not None:
            bounds = bags.offsets[chunk.start + 1 : chunk.stop] - bags.offsets[chunk.start]
            for index, weights in enumerate(np.split(part.attention, bounds)):
                head = min(part.labels[index], weights.shape[1] - 1)  # the predicted class's, if it has one
                maps.draw(bags, chunk.start + index, weights[:, head])
                tops.append(_top(weights[:, head]))
        parts.append(replace(part, attention=None))
    bags = skip(bags, failed)
    top = {
        name: np.stack(column)
        for name, column in zip(("top_instances", "top_weights"), zip(*tops, strict=True), strict=False)
    }
    return Answers(
        bags.ids,
        bags.candidates,
        bags.labels,
        join_predictions(parts) if parts else _NO_PREDICTION,
        top,
        bags.skipped,
        time.perf_counter() - start,
        0 if maps is None else maps.count,
    )


def join_answers(parts: Sequence[Answers]) -> Answers:
    """One after another. Beside bags with candidates, those without have every class as one."""
    skipped: list[Skipped] = []
    first = 0
    for part in parts:
        skipped += (entry._replace(position=first + entry.position) for entry in part.skipped)
        first += len(part.ids) + len(part.skipped)
    sound = [part for part in parts if len(part.ids)]
    if not sound:
        raise InputError(f"none of its bags can be used; the first, {skipped[0].id!r}, {skipped[0].reason}")
    if len(parts) == 1:
        return parts[0]

    predictions = [part.prediction for part in sound]
    candidates = labels = None
    if any(part.candidates is not None for part in sound):
        candidates = np.concatenate(
            [
                np.ones(part.prediction.probabilities.shape, np.bool_)
                if part.candidates is None
                else part.candidates
                for part in sound
            ]
        )
        predictions = [
            replace(part, posterior=part.probabilities) if part.posterior is None else part
            for part in predictions
        ]
    if any(part.labels is not None for part in sound):
        labels = np.concatenate(
            [np.full(len(part.ids), UNKNOWN) if part.labels is None else part.labels for part in sound]
        )
    sources = [part.sources for part in parts if part.sources is not None]
    return Answers(
        np.concatenate([part.ids for part in sound]),
        candidates,
        labels,
        join_predictions(predictions),
        {name: np.concatenate([part.top[name] for part in sound]) for name in sound[0].top},
        tuple(skipped),
        sum(part.seconds for part in parts),
        sum(part.heat_maps for part in parts),
        np.concatenate(sources) if sources else None,
    )


def _predict_chunks(
    predict: Callable[..., Prediction], bags: Bags, attention: bool, failed: dict[int, str] | None
) -> Iterator[tuple[slice, Prediction]]:
    """In order. A bag that the model refuses goes into `failed`, or raises if that is None."""
    # Chunks bound the attention that is held, and the work that a refusal wastes.
    budget = max(1, CHUNK_VALUES // bags.width) if attention or failed is not None else len(bags.instances)
    pending = [chunk for chunk, _ in chunk_bags(bags.offsets, budget)][::-1]
    while pending:
        chunk = pending.pop()
        offsets = bags.offsets[chunk.start : chunk.stop + 1]
        instances = bags.instances[offsets[0] : offsets[-1]]
        candidates = None if bags.candidates is None else bags.candidates[chunk]
        try:
            yield chunk, predict(instances, offsets - offsets[0], candidates=candidates, attention=attention)
        except BagError as error:
            if failed is None:
                with naming_bags(bags.ids[chunk]):
                    raise
            bad = chunk.start + error.bag
            failed[bad] = error.cause
            rests = (slice(bad + 1, chunk.stop), slice(chunk.start, bad))
            pending += [rest for rest in rests if rest.stop > rest.start]


def _top(weights: Floats) -> tuple[NDArray[Any], Floats]:
    """Positions within the bag and their weights, heaviest first. A small bag is padded with -1 and 0."""
    order = np.argsort(-weights, kind="stable")[:_TOP_COUNT]
    padding = (0, _TOP_COUNT - len(order))
    return np.pad(order, padding, constant_values=-1), np.pad(weights[order], padding)


def _with_skipped(columns: Columns, skipped: Sequence[Skipped]) -> Columns:
    kept = kept_positions(len(columns["id"]), skipped)
    order = np.argsort(np.r_[kept, [entry.position for entry in skipped]])
    own = {"id": [entry.id for entry in skipped], "error": [entry.reason for entry in skipped]}

    def filler(name: str, column: NDArray[Any]) -> NDArray[Any]:
        if name in own:
            return np.array(own[name], np.str_)
        blank = {"f": np.nan, "i": -1, "b": False, "U": ""}[column.dtype.kind]
        return np.full((len(skipped), *column.shape[1:]), blank, column.dtype)

    columns = columns | {"error": np.full(len(kept), "")}
    return {name: np.concatenate([column, filler(name, column)])[order] for name, column in columns.items()}
