"""The part of a report that needs no labels: what was predicted, and whether the bags come from a familiar source."""

import io
import math
from collections.abc import Iterator, Sequence

import numpy as np

from mipl_runtime._internal.base import Floats, counted, needing
from mipl_runtime._internal.diagnostics import NovelTile
from mipl_runtime._internal.reports import figures
from mipl_runtime._internal.reports.page import Heading, Paragraph, Part, Tabular, Tile, picture
from mipl_runtime._internal.scores import MOST_TABULATED, Rows, without_empty_columns

with needing("cohort"):
    from matplotlib.image import imsave


def novelty_parts(novelty: Floats | None, tiles: Sequence[NovelTile]) -> Iterator[Part]:
    """`tiles` begin with the most unfamiliar."""
    yield Heading("Likeness to the training bags")
    if novelty is None:
        yield Paragraph(
            "This model keeps no description of its training bags, so it cannot tell a new source."
        )
        return
    caption = (
        f"Novelty is the share of familiar bags that are less strange than a bag. Its median is "
        f"{np.median(novelty):.2f} here, over {counted(len(novelty), 'bag')}, and about 0.5 for a familiar source."
    )
    yield picture("novelty", "Novelty of the bags", caption, figures.novelty_histogram(novelty))
    if not tiles:
        return
    rows: Rows = [["bag", "slide", "instance", "x", "y", "novelty"]]
    for tile in tiles:
        place = (None if math.isnan(value) else round(float(value)) for value in (tile.x, tile.y))
        slide = "" if tile.slide == tile.bag else tile.slide
        rows.append([tile.bag, slide, int(tile.instance), *place, float(tile.novelty)])
    yield Heading("The most unfamiliar tiles", 4)
    for tile in tiles:
        if tile.pixels is not None:
            png = io.BytesIO()
            imsave(png, tile.pixels, format="png")
            yield Tile(png.getvalue(), f"{tile.slide or tile.bag}, tile {tile.instance}")
    yield Paragraph("Look at these for a cause, such as another stain, a pen mark or a blurred scan.", "note")
    yield Tabular("unfamiliar-tiles", "Instances count from 0 within their bag.", without_empty_columns(rows))


def prediction_parts(probabilities: Floats, classes: Sequence[str]) -> Iterator[Part]:
    predicted = probabilities.argmax(axis=1)
    counts = np.bincount(predicted, minlength=len(classes))
    confidence = np.bincount(predicted, probabilities.max(axis=1), len(classes))
    rows: Rows = [
        [name, count, count / len(predicted), total / count if count else None]
        for name, count, total in zip(classes, counts.tolist(), confidence.tolist(), strict=True)
    ]
    yield Heading("Predicted classes")
    caption = "Shares far from those that you expect of this cohort are a reason to check. Confidence is not accuracy."
    yield Tabular("predicted-classes", caption, [["class", "bags", "share", "mean confidence"], *rows])
    if len(classes) <= MOST_TABULATED:
        figure = figures.class_shares(classes, counts / len(predicted))
        yield picture("predicted-classes", "Predicted class shares", "Predicted class shares.", figure)
