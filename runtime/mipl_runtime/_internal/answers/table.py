"""The columns that are written for each bag. A new column is one more entry here: every format then has it."""

from collections.abc import Sequence

import numpy as np

from mipl_runtime._internal.answers.answering import Answers
from mipl_runtime._internal.answers.columns import (
    ByClass,
    Choices,
    ClassSets,
    Gapped,
    Lists,
    Table,
    Values,
    Words,
)
from mipl_runtime._internal.base import Mask
from mipl_runtime._internal.readers import kept_positions


def tabulate(
    answers: Answers, classes: Sequence[str], label_sets: Mask | None = None, *, errors: bool = False
) -> Table:
    """With `errors`, the skipped bags have their rows too: empty, but for the reason."""
    prediction = answers.prediction
    table: dict[str, Values] = {
        "id": Words(answers.ids),
        "label": Choices(prediction.labels, classes),
        "confidence": Values(prediction.probabilities.max(axis=1)),
        "probabilities": ByClass(prediction.probabilities, classes, "p_"),
    }
    if prediction.posterior is not None:
        table["candidate"] = Choices(prediction.posterior.argmax(axis=1), classes)
        table["doubted"] = Values(answers.doubted())
        table["posterior"] = ByClass(prediction.posterior, classes, "q_")
    if answers.voted:
        table["review_rank"] = Values(answers.review_order().argsort() + 1)
    if label_sets is not None:
        table["label_set"] = ClassSets(label_sets, classes)
    if prediction.novelty is not None and prediction.unfamiliar is not None:
        table["novelty"] = Values(prediction.novelty)
        table["unfamiliar"] = Values(prediction.unfamiliar)
    if answers.top is not None:
        lengths = (answers.top.instances >= 0).sum(axis=1)
        table["top_instances"] = Lists(answers.top.instances, lengths)
        table["top_weights"] = Lists(answers.top.weights, lengths)
    whole: Table = _with_skipped(table, answers) if errors else dict(table)
    if answers.sources:
        whole["source"] = Choices(answers.source_positions(), [source.name for source in answers.sources])
    return whole


def _with_skipped(table: dict[str, Values], answers: Answers) -> Table:
    skipped = answers.skipped
    kept, left_out = kept_positions(len(answers.ids), skipped), [entry.position for entry in skipped]
    places, error_places = np.full((2, len(kept) + len(skipped)), -1)
    places[kept], error_places[left_out] = np.arange(len(kept)), np.arange(len(skipped))
    ids = np.empty(len(places), object)
    ids[kept], ids[left_out] = answers.ids, [entry.id for entry in skipped]
    reasons = Words(np.array([entry.reason for entry in skipped], object))
    gapped: Table = {name: Gapped(column, places) for name, column in table.items()}
    return gapped | {"id": Words(ids), "error": Gapped(reasons, error_places)}
