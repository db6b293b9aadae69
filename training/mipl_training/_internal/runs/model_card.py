"""`model-card.md`: what someone who is handed the model should know. It names no bag, patient or reader."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from mipl_runtime._internal.bags import Bags
from mipl_runtime._internal.base import counted, printable, write_file
from mipl_runtime._internal.model import CALIBRATED_ON, has_novelty
from mipl_runtime._internal.scores import (
    CohortScores,
    Rows,
    class_rows,
    formatted,
    notes,
    overall_rows,
    site_rows,
)
from mipl_training._internal.fitting import Checkpoint
from mipl_training._internal.runs.identity import library_versions

_LONGEST_SOURCE = 300
_UNLISTED = ("name", "encoder", "tile_microns", "mean", "std")  # of a generator's settings


def describe_features(bags: Bags) -> str:
    """A sentence on their encoder and scale."""
    source = "an encoder that the files do not name"
    if bags.columns is not None:
        source = "the columns of a table"
    elif bags.generator is not None:
        source = _describe_generator(bags.generator)[:_LONGEST_SOURCE]
    elif bags.extractor is not None:
        source = f"the encoder {bags.extractor[:_LONGEST_SOURCE]}"
    sentence = f"Each instance has {counted(bags.width, 'feature')}, from {source}."
    if bags.columns is not None:
        return sentence
    if bags.tile_microns is None:
        return f"{sentence} The scale of the tiles is not recorded."
    return f"{sentence} A tile is {bags.tile_microns:g} µm wide."


def _describe_generator(text: str) -> str:
    try:
        settings = dict(json.loads(text))
    except (ValueError, TypeError):  # a bag file may say anything
        return f"the generator {text}"
    source = (
        f"the encoder {settings['encoder']}"
        if "encoder" in settings
        else f"the generator {settings.get('name')}"
    )
    details = [
        f"{name.replace('_', ' ')} {value}" for name, value in settings.items() if name not in _UNLISTED
    ]
    return f"{source} ({', '.join(details)})" if details else source


def write_model_card(
    path: Path,
    checkpoint: Checkpoint,
    bags: Bags,
    origin: Sequence[str],
    scores: CohortScores | None,
    separation: str | None,
) -> None:
    """`bags` are those that this run learned from, and `origin` has sentences on how."""
    blocks = [
        "# Model card",
        _text(*origin),
        "## Classes",
        *_classes(checkpoint, bags),
        "## Data",
        _text(*_data(bags)),
        "## Encoder and scale",
        _text(describe_features(bags)),
        "## Scores",
        *_scores(scores, separation),
        "## Limits",
        "\n".join(f"- {limit}" for limit in _limits(checkpoint)),
        "## Versions",
        _text(", ".join(f"{name} {number}" for name, number in library_versions().items()) + "."),
    ]
    write_file(path, ("\n\n".join(blocks) + "\n").encode(errors="replace"))


def _classes(checkpoint: Checkpoint, bags: Bags) -> Iterator[str]:
    if checkpoint.model.settings.ordinal:
        yield "The classes are grades, from the lowest to the highest."
    flags = np.zeros((0, len(checkpoint.classes)), np.bool_) if bags.candidates is None else bags.candidates
    counts = zip(
        checkpoint.classes,
        flags.sum(axis=0).tolist(),
        flags[flags.sum(axis=1) == 1].sum(axis=0).tolist(),
        strict=True,
    )
    yield _table(
        [["class", "bags with it as a candidate", "bags with it as the only one"], *map(list, counts)]
    )


def _data(bags: Bags) -> Iterator[str]:
    sizes = np.diff(bags.offsets)
    yield f"This run learned from {len(bags):,} bags of {sizes.min():,} to {sizes.max():,} instances."
    if bags.groups is not None:
        yield f"They come from {len(np.unique(bags.groups)):,} patients or other groups."
    if bags.bag_by == "group":
        yield "A bag holds all the slides of one patient."
    if bags.sites is not None:
        yield f"Sites: {len(set(bags.sites.tolist()) - {''}):,}."
    if bags.readings is not None:
        yield f"Readers: {len(np.unique(bags.readings.readers)):,}, with {len(bags.readings):,} readings."


def _scores(scores: CohortScores | None, separation: str | None) -> Iterator[str]:
    if scores is None or not scores.overall:
        yield _text(
            "No held-out bag was scored, so how well this model works is not known.", separation or ""
        )
        return
    yield _text(f"These are of {counted(scores.bags, 'held-out bag')}.", separation or "")
    yield _table(overall_rows({"value": scores}))
    if scores.by_class:
        yield _table(class_rows(scores))
    if scores.by_site:
        yield _table(site_rows(scores))
    yield _text(*notes(scores))


def _limits(checkpoint: Checkpoint) -> Iterator[str]:
    yield "It is for research. These scores are no clinical validation."
    yield "It gives every bag one of the classes above, even a bag of another disease or tissue."
    yield "It learned from the readers' labels, so it may repeat an error that they share."
    yield "It takes only features from the same encoder, at the same scale."
    yield "Scores and coverage do not carry over to another site, scanner or stain."
    if has_novelty(checkpoint.arrays):
        yield "`mipl-infer` tests whether a cohort differs from the bags that it knows."
    else:
        yield "It had too few training bags to tell an unfamiliar one."
    if not checkpoint.calibration:
        yield "It gives no label sets, as no bags were set aside for them."
    elif checkpoint.texts.get(CALIBRATED_ON) == ("posterior",):
        yield "Its label sets are calibrated on its own posterior, so their coverage is agreement with the readers."
    else:
        count = len(checkpoint.calibration)
        yield f"Its label sets are calibrated on {counted(count, 'bag')}, and hold on average, not for each class."


def _table(rows: Rows) -> str:
    header, *others = (f"| {' | '.join(map(_text, row))} |" for row in formatted(rows))
    return "\n".join([header, "|---" * len(rows[0]) + "|", *others])


def _text(*sentences: str) -> str:
    """Users' names must not become markup."""
    return re.sub(r"[\\`*\[\]<>|&~$]|\b_|_\b", r"\\\g<0>", printable(" ".join(sentences).strip()))
