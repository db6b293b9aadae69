"""What is done with each piece, wherever it runs."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from mipl_runtime._internal.answers import Answers, Source, answer
from mipl_runtime._internal.bags import check_provenance
from mipl_runtime._internal.base import naming
from mipl_runtime._internal.explaining import Destination, Explained, Explainer
from mipl_runtime._internal.inference.ensemble import Ensemble
from mipl_runtime._internal.inference.pieces import Piece


class Done(NamedTuple):
    answers: Answers
    explained: Explained | None


@dataclass(frozen=True)
class Job:
    skip_bad: bool
    destination: Destination | None  # given, the bags are explained
    apart: bool  # as in `Inputs`

    def run(self, ensemble: Ensemble, device: str, piece: Piece) -> Done:
        bags, explainer = piece.read(device), None
        if self.destination is not None:
            source = piece.source if self.apart else None
            classes = ensemble.first.classes
            explainer = Explainer(ensemble.predict, classes, bags, self.destination, piece.earlier, source)
        with naming(piece.source):
            for member in ensemble.members if bags else ():
                check_provenance(bags, member.generator, member.extractor)
            explain = None if explainer is None else explainer.explain
            answers = answer(ensemble.predict, bags, explain=explain, skip_bad=self.skip_bad)
        if self.apart:
            answers = replace(answers, sources=(Source(piece.source, len(bags) + len(bags.skipped)),))
        return Done(answers, None if explainer is None else explainer.explained)
