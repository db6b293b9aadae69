"""What is done with each piece, wherever it runs."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from mipl_runtime._internal.answers import Answers, HeatMaps, answer, file_stem
from mipl_runtime._internal.backends import Classifier
from mipl_runtime._internal.bags import check_provenance
from mipl_runtime._internal.base import naming
from mipl_runtime._internal.inference.pieces import Piece


@dataclass(frozen=True)
class Job:
    skip_bad: bool
    heat_maps: Path | None  # given, the bags are explained
    apart: bool  # as in `Inputs`

    def run(self, classifier: Classifier, device: str, piece: Piece) -> Answers:
        bags, maps = piece.read(device), None
        if self.heat_maps is not None:
            folder = self.heat_maps / file_stem(piece.source) if self.apart else self.heat_maps
            maps = HeatMaps(folder, piece.earlier)
        with naming(piece.source):
            if bags:
                check_provenance(bags, classifier.generator, classifier.extractor)
            answers = answer(classifier.predict, bags, maps=maps, skip_bad=self.skip_bad)
        sources = np.full(len(bags.ids) + len(bags.skipped), piece.source) if self.apart else None
        return replace(answers, sources=sources)
