"""Explaining the bags of one piece of the input."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from mipl_runtime._internal.bags import Bags
from mipl_runtime._internal.base import Floats, InputError, piece_rows
from mipl_runtime._internal.explaining.destination import Destination, Explained, Omission
from mipl_runtime._internal.explaining.own_files import LAYERS, file_stem, mark_of
from mipl_runtime._internal.explaining.squares import Squares, place
from mipl_runtime._internal.imaging import open_scan
from mipl_runtime._internal.model import Prediction
from mipl_runtime._internal.predictions import (
    ByClass,
    Choices,
    PlainColumn,
    Predict,
    Table,
    classify,
    constant,
    csv_header,
    deciding_attention,
    write_csv,
)

if TYPE_CHECKING:
    from mipl_runtime._internal.explaining.panels import Panel

_MOST_CLASS_MAPS = 8  # of a bag: its most probable classes
_NEEDS_SLIDE = "coords in micrometres need the slide, to become QuPath's pixels: give --slides"
_UNKNOWN_UNIT = (
    "its file does not say what its coords count, and they are not STAMP 1's: extract its features again"
)


def explain_bags(
    predict: Predict, classes: Sequence[str], bags: Bags, destination: Destination, note: str = ""
) -> Explained:
    """Classify and explain. If `predict` gives novelty, an unfamiliar bag says so. `note` ends each title."""
    explainer = Explainer(predict, classes, bags, destination, {}, None, note)
    classify(predict, bags, explain=explainer.explain)
    return explainer.explained


class Explainer:
    """Files are named by their bag's id, and an id that comes again gets a number.

    `earlier` counts the ids, in lower case, that other pieces draw into the same folder. With a `source`, the
    bags are one of several files, and get a folder of their own.
    """

    def __init__(
        self,
        predict: Predict,
        classes: Sequence[str],
        bags: Bags,
        destination: Destination,
        earlier: dict[str, int],
        source: str | None,
        note: str = "",
    ) -> None:
        self.explained = Explained(destination.drafts / os.urandom(8).hex())
        self._predict = predict
        self._classes = classes
        self._bags = bags
        self._destination = destination
        self._prefix = "" if source is None else f"{file_stem(source)}/"
        self._note = note
        self._seen = Counter(earlier)
        self._source = source
        for name in bags.ids.tolist() if destination.foreign else ():  # now, and not after the work
            for suffix in (".png", ".geojson"):
                destination.check_free(f"{self._prefix}{file_stem(name)}{suffix}")

    def explain(self, chunk: slice, prediction: Prediction) -> None:
        """A full disk ends the explaining, and not the classifying."""
        if self.explained.failure is None:
            try:
                self._explain(chunk, prediction)
            except OSError as error:
                self.explained.failure = self._destination.give_up(error)

    def _explain(self, chunk: slice, prediction: Prediction) -> None:
        bags = self._bags
        offsets = bags.offsets[chunk.start : chunk.stop + 1] - bags.offsets[chunk.start]
        sizes = np.diff(offsets)
        attention = deciding_attention(prediction, sizes)
        evidence = self._evidence(int(bags.offsets[chunk.start]), len(attention))
        coords = np.full((len(attention), 2), np.nan)
        slide_ids, slide_sizes = [], []
        for index, bag in enumerate(range(chunk.start, chunk.stop)):
            name, slides, placed = str(bags.ids[bag]), bags.slides_of(bag), []
            for slide in slides:
                rows = slice(offsets[index] + slide.rows.start, offsets[index] + slide.rows.stop)
                slide_ids.append(slide.id)
                slide_sizes.append(rows.stop - rows.start)
                with self._or_omitted(name, slide.id if slides[1:] else "", "heat map"):
                    if (tiles := slide.tiles()) is None:
                        raise InputError("there are no coords")
                    coords[rows] = tiles.coords
                    placed.append(
                        place(slide.id, tiles, attention[rows] * np.float32(sizes[index]), evidence[rows])
                    )
            if placed:
                self._draw(name, prediction, index, placed, several=len(slides) > 1)

        table: Table = {
            "id": Choices(np.repeat(np.arange(len(sizes)), sizes), bags.ids[chunk].tolist()),
            "slide": Choices(np.repeat(np.arange(len(slide_ids)), slide_sizes), slide_ids),
            "instance": PlainColumn(np.arange(len(attention)) - np.repeat(offsets[:-1], sizes)),
            "x": PlainColumn(coords[:, 0]),
            "y": PlainColumn(coords[:, 1]),
            "attention": PlainColumn(attention),
            "evidence": ByClass(evidence, self._classes, "evidence_"),
        }
        if prediction.attention is not None and prediction.attention.shape[1] > 1:
            table["heads"] = ByClass(prediction.attention, self._classes, "attention_")
        if self._source is not None:
            table["source"] = constant(self._source, len(attention))
        self._add_rows(table)

    def _evidence(self, first: int, count: int) -> Floats:
        """[count, k]: the probabilities that each instance would get as a bag of its own."""
        step, parts = piece_rows(self._bags.width), []
        for start in range(first, first + count, step):
            instances = np.asarray(self._bags.instances[start : min(start + step, first + count)])
            parts.append(self._predict(instances, np.arange(len(instances) + 1), novelty=False).probabilities)
        return np.concatenate(parts)

    def _add_rows(self, table: Table) -> None:
        with self.explained.rows.open("ab") as file:
            if not self.explained.header:
                self.explained.header = csv_header(table)
                file.write(self.explained.header)
            write_csv(file, table, header=False)

    def _draw(
        self, name: str, prediction: Prediction, bag: int, placed: list[Squares], *, several: bool
    ) -> None:
        from mipl_runtime._internal.explaining.heat_map import draw_heat_map
        from mipl_runtime._internal.explaining.qupath import write_geojson

        self._seen[name.casefold()] += 1
        times = self._seen[name.casefold()]
        number = f" ({times})" if times > 1 else ""
        probabilities, panels = prediction.probabilities[bag], []
        shown = np.sort(np.argsort(-probabilities, kind="stable")[:_MOST_CLASS_MAPS]).tolist()
        for squares in placed:
            stem = (file_stem(name, squares.slide) if several else file_stem(name)) + number
            which = squares.slide if several else ""
            panels.append(panel := self._panel(name, squares, which))
            if panel.squares.unit == "px":
                with self._writing(f"{stem}.geojson") as (file, mark):
                    write_geojson(file, panel.squares, self._classes, mark)
                self.explained.unanchored += panel.squares.origin is None and self._bags.generator is None
            elif self._destination.slides is None:
                self._omit(
                    name, which, "GeoJSON", _UNKNOWN_UNIT if squares.unit == "unknown" else _NEEDS_SLIDE
                )
            else:  # for the reason that it has no overlay
                self._omit(name, which, "GeoJSON", self.explained.omissions[-1].reason)
            if panel.tissue is not None:
                self._write_layers(f"{LAYERS}/{stem}", panel, shown)

        title = f"{name[:80]}: predicted {self._classes[int(probabilities.argmax())][:80]} ({probabilities.max():.2f})"
        if self._note:
            title += f", {self._note}"
        if prediction.unfamiliar is not None and prediction.unfamiliar[bag]:
            title += "\nUnfamiliar: it is unlike the training data, so do not trust this prediction"
        with self._writing(f"{file_stem(name)}{number}.png") as (file, mark):
            draw_heat_map(file, title, panels, self._classes, shown, mark)
        self.explained.heat_maps += 1

    def _write_layers(self, folder: str, panel: "Panel", shown: Sequence[int]) -> None:
        from mipl_runtime._internal.explaining.panels import write_layer

        layers = {"tissue": panel.tissue, "attention": panel.attention_layer()}
        for position in shown:
            name = f"evidence_{file_stem(self._classes[position])}"
            taken = name.casefold() in map(str.casefold, layers)
            layers[f"{name} ({position})" if taken else name] = panel.evidence_layer(position)
        for name, layer in layers.items():
            assert layer is not None
            with self._writing(f"{folder}/{name}.png") as (file, mark):
                write_layer(file, layer, panel, mark)

    @contextmanager
    def _writing(self, name: str) -> Iterator[tuple[BinaryIO, str]]:
        """A draft, and the mark that it must hold."""
        self._destination.check_free(name := self._prefix + name)
        draft = self._destination.pictures / name
        draft.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as file:
            yield file, mark_of(name)

    def _panel(self, name: str, squares: Squares, which: str) -> "Panel":
        """Over the tissue, if that was asked for and can be had."""
        from mipl_runtime._internal.explaining.panels import make_panel

        if (slides := self._destination.slides) is not None:
            with self._or_omitted(name, which, "overlay"):
                if squares.unit == "unknown":
                    raise InputError(_UNKNOWN_UNIT)
                with open_scan(slides.find(squares.slide)) as scan:
                    return make_panel(squares.on(scan, slides.pixel_microns), scan)
        return make_panel(squares, None)

    @contextmanager
    def _or_omitted(self, name: str, slide: str, lacks: str) -> Iterator[None]:
        """A bag's prediction stands without its pictures."""
        try:
            yield
        except InputError as error:
            self._omit(name, slide, lacks, str(error))

    def _omit(self, name: str, slide: str, lacks: str, reason: str) -> None:
        bag = name if self._source is None else f"{self._source}: {name}"
        self.explained.omissions.append(Omission(bag, slide, lacks, reason))
