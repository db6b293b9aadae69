"""Tiles as GeoJSON, in the form that QuPath writes and imports."""

import json
from collections.abc import Sequence
from typing import BinaryIO

import numpy as np

from mipl_runtime._internal.explaining.heat_map import COLOURS
from mipl_runtime._internal.explaining.squares import Squares


def write_geojson(file: BinaryIO, squares: Squares, classes: Sequence[str], origin: tuple[int, int]) -> None:
    """A tile object for each, in the heat map's colour, classified by its own evidence.

    QuPath crops a slide to its scanned region, so it counts pixels from that region's `origin`.
    """
    assert squares.unit == "px"
    corners = squares.corners - origin
    boxes = np.c_[corners, corners + squares.side].round(2)
    colours = COLOURS.to_rgba(squares.attention, bytes=True)[:, :3]
    names = [f"evidence_{name}" for name in classes]
    file.write(b'{"type": "FeatureCollection", "features": [')
    for tile, (left, top, right, bottom) in enumerate(boxes.tolist()):
        evidence = squares.evidence[tile].astype(np.float64).round(6)
        ring = [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]]
        properties = {
            "objectType": "tile",
            "color": colours[tile].tolist(),
            "classification": {"name": classes[evidence.argmax()]},
            "measurements": {
                "relative_attention": round(float(squares.attention[tile]), 6),
                **dict(zip(names, evidence.tolist(), strict=True)),
            },
        }
        feature = {
            "type": "Feature",
            "geometry": {"type": "Polygon", "coordinates": [ring]},
            "properties": properties,
        }
        file.write((",\n" if tile else "\n").encode() + json.dumps(feature).encode())
    file.write(b"\n]}\n")
