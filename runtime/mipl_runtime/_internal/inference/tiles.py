"""The instances that are least like the training bags', for a report."""

from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from mipl_runtime._internal.bags import Bags
from mipl_runtime._internal.base import Floats, Indices, InputError
from mipl_runtime._internal.diagnostics import NovelTile
from mipl_runtime._internal.inference.ensemble import Ensemble

if TYPE_CHECKING:
    from mipl_runtime._internal.explaining import SlideFolder

_MOST_TILES, _MOST_OF_A_BAG = 24, 3  # one slide's pen mark must not fill the page


def find_novel_tiles(
    ensemble: Ensemble, bags: Bags, positions: Indices, novelty: Floats, slides: "SlideFolder | None"
) -> list[NovelTile]:
    """Of the most novel of the bags at `positions`, whose `novelty` is given. Only those are read again."""
    found = []
    for row in np.argsort(-novelty, kind="stable")[:_MOST_TILES].tolist():
        bag = int(positions[row])
        instances = bags.instances[bags.offsets[bag] : bags.offsets[bag + 1]]
        scores = np.mean([member.novelty.score_instances(instances) for member in ensemble.members], axis=0)
        found += [(scores[own], bag, own) for own in np.argsort(-scores)[:_MOST_OF_A_BAG].tolist()]
    return [_describe(bags, bag, own, score, slides) for score, bag, own in sorted(found)[::-1][:_MOST_TILES]]


def join_novel_tiles(parts: Iterable[list[NovelTile]]) -> list[NovelTile]:
    return sorted((tile for part in parts for tile in part), key=lambda tile: -tile.novelty)[:_MOST_TILES]


def _describe(bags: Bags, bag: int, instance: int, novelty: float, slides: "SlideFolder | None") -> NovelTile:
    slide = next(slide for slide in bags.slides_of(bag) if instance < slide.rows.stop)
    x, y, pixels = np.nan, np.nan, None
    with suppress(InputError):  # a tile is listed without its place or its picture
        if (tiles := slide.tiles()) is not None:
            x, y = tiles.coords[instance - slide.rows.start].tolist()
            if slides is not None:
                pixels = slides.read_tile(slide.id, tiles, instance - slide.rows.start)
    return NovelTile(str(bags.ids[bag]), slide.id, instance, x, y, float(novelty), pixels)
