"""Everything that is said about each bag, as named columns in the input's order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mipl_runtime._internal import batching
from mipl_runtime._internal.arrays import Floats, Mask
from mipl_runtime._internal.bags import Bags, Skipped, naming_bags
from mipl_runtime._internal.errors import BagError, InputError
from mipl_runtime._internal.from_files import CHUNK_VALUES, join
from mipl_runtime._internal.prediction import Prediction
from mipl_runtime._internal.readers.screening import kept_positions, skip

Columns = dict[str, NDArray[Any]]  # [B] each, or [B, k], or [B, TOP_COUNT]

TOP_COUNT = 5


@dataclass(frozen=True, eq=False)
class Answers:
    bags: Bags  # those that were classified
    prediction: Prediction
    top: Columns  # empty unless explained

    def columns(
        self, classes: Sequence[str], label_sets: Mask | None = None, *, errors: bool = False
    ) -> Columns:
        """With `errors`, the skipped bags have their rows too: empty, but for the reason."""
        names, bags, prediction = np.array(classes, np.str_), self.bags, self.prediction
        columns: Columns = {
            "id": bags.ids,
            "label": names[prediction.labels],
            "confidence": prediction.probabilities.max(axis=1),
            "probabilities": prediction.probabilities,
        }
        if prediction.posterior is not None and bags.candidates is not None:
            columns["candidate"] = names[prediction.posterior.argmax(axis=1)]
            columns["doubted"] = ~bags.candidates[np.arange(len(bags)), prediction.labels]
            columns["posterior"] = prediction.posterior
        if label_sets is not None:
            columns["label_set"] = label_sets
        columns |= self.top
        return _with_skipped(columns, bags.skipped) if errors else columns


def answer(
    predict: Callable[..., Prediction],
    bags: Bags,
    *,
    explain: Callable[[Bags, int, Floats], None] | None = None,
    skip_bad: bool = False,
) -> Answers:
    """`explain` is shown each bag's attention, which is then dropped but for its top instances."""
    parts, tops, failed = [], [], {}
    budget = max(1, CHUNK_VALUES // bags.width) if explain or skip_bad else len(bags.instances)
    pending = [chunk for chunk, _ in batching.chunks(bags.offsets, budget)][::-1]
    while pending:
        chunk = pending.pop()
        offsets = bags.offsets[chunk.start : chunk.stop + 1]
        local = offsets - offsets[0]
        candidates = None if bags.candidates is None else bags.candidates[chunk]
        try:
            part = predict(
                bags.instances[offsets[0] : offsets[-1]],
                local,
                candidates=candidates,
                attention=bool(explain),
            )
        except BagError as error:
            if not skip_bad:
                with naming_bags(bags.ids[chunk]):
                    raise
            bad = chunk.start + error.bag
            failed[bad] = error.cause
            pending += [
                rest
                for rest in (slice(bad + 1, chunk.stop), slice(chunk.start, bad))
                if rest.stop > rest.start
            ]
            continue
        if explain and part.attention is not None:
            for index, weights in enumerate(np.split(part.attention, local[1:-1])):
                head = min(part.labels[index], weights.shape[1] - 1)  # the predicted class's, if it has one
                weights = weights[:, head]
                explain(bags, chunk.start + index, weights)
                tops.append(_top(weights))
        parts.append(replace(part, attention=None))

    bags = skip(bags, failed)
    if not parts:
        raise InputError(
            f"none of its bags can be used; the first, {bags.skipped[0].id!r}, {bags.skipped[0].reason}"
        )
    top = {
        name: np.stack(column)
        for name, column in zip(("top_instances", "top_weights"), zip(*tops, strict=True), strict=False)
    }
    return Answers(bags, join(parts), top)


def _top(weights: Floats) -> tuple[NDArray[Any], Floats]:
    """Positions within the bag and their weights, heaviest first. A small bag is padded with -1 and 0."""
    order = np.argsort(-weights, kind="stable")[:TOP_COUNT]
    padding = (0, TOP_COUNT - len(order))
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
