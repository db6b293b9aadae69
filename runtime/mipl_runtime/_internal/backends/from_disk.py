"""Predicting for bags that stay on disk, a bounded chunk of them at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mipl_runtime._internal.bags import FileRows, chunk_bags
from mipl_runtime._internal.base import BagError, check_candidates, check_offsets
from mipl_runtime._internal.model import Prediction, join_predictions

Predict = Callable[[Any, ArrayLike, ArrayLike | None, bool], Prediction]

CHUNK_VALUES = 1 << 25  # 128 MiB of instances


def predict_from_files(
    predict: Predict,
    stream: Predict,
    rows: FileRows,
    offsets: ArrayLike,
    candidates: ArrayLike | None,
    attention: bool,
) -> Prediction:
    """`predict` gets arrays. `stream` gets each bag that is larger than a chunk, still on disk."""
    bounds = check_offsets(offsets, len(rows))
    mask = None if candidates is None else check_candidates(candidates, len(bounds) - 1)
    budget = max(1, CHUNK_VALUES // rows.shape[1])
    parts = []
    for bags, span in chunk_bags(bounds, budget):
        rest = (
            bounds[bags.start : bags.stop + 1] - span.start,
            None if mask is None else mask[bags],
            attention,
        )
        try:
            parts.append(
                stream(rows[span], *rest)
                if len(rows[span]) > budget
                else predict(np.asarray(rows[span]), *rest)
            )
        except BagError as error:
            raise BagError(bags.start + error.bag, error.cause) from None
    return join_predictions(parts) if parts else predict(np.asarray(rows), bounds, mask, attention)
