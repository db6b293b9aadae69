"""What is done with each piece, wherever it runs."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from mipl_runtime._internal.bags import Bags, quoted
from mipl_runtime._internal.base import InputError, naming
from mipl_runtime._internal.diagnostics import BagMeans, NovelTile
from mipl_runtime._internal.inference.ensemble import Ensemble
from mipl_runtime._internal.inference.pieces import Piece
from mipl_runtime._internal.inference.tiles import find_novel_tiles, join_novel_tiles
from mipl_runtime._internal.predictions import BagPredictions, Source, classify, join_bag_predictions

if TYPE_CHECKING:
    from mipl_runtime._internal.explaining import Destination, Explained, SlideFolder


_MOST_UNFAMILIAR, _SPARE_BAGS = 0.5, 2  # so few may be unfamiliar by chance, even if they are the only ones


class JobOutput(NamedTuple):
    """Of one piece, or of several one after another."""

    results: BagPredictions
    explained: list["Explained"]
    novel_tiles: list[NovelTile]
    means: list[BagMeans]  # for the test of a shift
    unconfirmed: str | None  # as `Provenance.unconfirmed_source`

    @staticmethod
    def join(parts: Sequence["JobOutput"]) -> "JobOutput":
        """Features that are not known to come from the model's source, and mostly look otherwise, are refused."""
        results = join_bag_predictions([part.results for part in parts])
        unconfirmed = [part for part in parts if part.unconfirmed]
        flags = [own for part in unconfirmed if (own := part.results.prediction.unfamiliar) is not None]
        unfamiliar, count = sum(map(np.count_nonzero, flags)), sum(map(len, flags))
        if unfamiliar > max(_MOST_UNFAMILIAR * count, _SPARE_BAGS):
            unlike = f"{unfamiliar / count:.0%} of the bags are unlike the training bags"
            raise InputError(f"{unlike}, and {unconfirmed[0].unconfirmed}")
        return JobOutput(
            results,
            [one for part in parts for one in part.explained],
            join_novel_tiles(part.novel_tiles for part in parts),
            [one for part in parts for one in part.means],
            None,
        )


@dataclass(frozen=True)
class InferenceJob:
    skip_bad: bool
    destination: "Destination | None"  # given, the bags are explained
    apart: bool  # as in `Inputs`
    images: bool = False  # likewise
    for_report: bool = False  # then the most novel tiles are found
    slides: "SlideFolder | None" = None  # for those tiles' pictures

    def run(self, ensemble: Ensemble, device: str, piece: Piece) -> JobOutput:
        bags, explainer = piece.read(device), None
        with naming(piece.source):
            bags = ensemble.adapt(bags)
        if self.destination is not None:
            from mipl_runtime._internal.explaining import Explainer

            source = piece.source if self.apart else None
            classes = ensemble.first.classes
            explainer = Explainer(ensemble.predict, classes, bags, self.destination, piece.earlier, source)
        with naming(piece.source):
            results = classify(
                partial(ensemble.predict, novelty=ensemble.has_novelty),
                bags,
                explain=None if explainer is None else explainer.explain,
                skip_bad=self.skip_bad,
                count_votes=ensemble.posterior if ensemble.first.readers else None,
                fingerprints=ensemble.trained_on if self._needs_fingerprints(bags) else None,
            )
        if ensemble.first.readers:
            _warn_of_new_readers(piece.source, bags, ensemble)
        if self.apart:
            results = replace(results, sources=(Source(piece.source, len(bags) + len(bags.skipped)),))
        explained = [explainer.explained] if explainer else []
        if (novelty := results.prediction.novelty) is None:
            return JobOutput(results, explained, [], [], None)
        positions = np.delete(np.arange(len(bags)), list(results.refused))
        tiles = find_novel_tiles(ensemble, bags, positions, novelty, self.slides) if self.for_report else []
        means = [BagMeans.sample(bags, positions)]
        return JobOutput(results, explained, tiles, means, ensemble.unconfirmed_source(bags))

    def _needs_fingerprints(self, bags: Bags) -> bool:
        """They cost a pass over the instances. Images may yet get labels from their folders' names."""
        return self.for_report or self.images or bags.labels is not None or bags.candidates is not None


def _warn_of_new_readers(source: str, bags: Bags, ensemble: Ensemble) -> None:
    """A misspelt name would otherwise lose its reader's record unnoticed."""
    known = [name for member in ensemble.members for name in member.readers]
    if bags.readings is not None and (new := bags.readings.readers_other_than(known)):
        message = f"{source}: readers whom the model never saw count as average ones: {quoted(new)}"
        warnings.warn(message, stacklevel=1)
