"""What a run writes once its model is trained, and the scores of its test bags."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mipl_runtime._internal.bags import Bags
from mipl_runtime._internal.base import Floats, counted, say
from mipl_runtime._internal.diagnostics import TrainingFingerprints, describe_unscored, with_their_groups
from mipl_runtime._internal.model import (
    CALIBRATED_ON,
    CalibrationKind,
    calibration_scores,
    posterior_calibration_scores,
)
from mipl_runtime._internal.predictions import (
    BagPredictions,
    Choices,
    PlainColumn,
    Table,
    Words,
    classify,
    tabulate,
    write_results,
)
from mipl_runtime._internal.scores import SCORE_NAMES, CohortScores, score_cohort, site_rows, text_table
from mipl_training._internal.datasets import Parts
from mipl_training._internal.fitting import Checkpoint
from mipl_training._internal.methods import measure_reliabilities
from mipl_training._internal.runs import folder as run_folder
from mipl_training._internal.runs.model_card import write_model_card

_SHOWN_READERS = 8


class HeldOutScores(NamedTuple):
    scores: CohortScores | None = None  # None with no test bags
    separation: str | None = None  # what the test bags share with the training bags, in sentences

    def describe(self) -> list[str]:
        """Lines for a terminal."""
        if (scores := self.scores) is None:
            return []
        known = [
            f"{scores.title(name)} {value:.4f}"
            for name, value in scores.numbers().items()
            if value is not None
        ]
        shown = ("kappa", "reading_rate") if scores.ordinal else ("reading_rate",)
        known += [
            f"{scores.title(name)} {scores.overall[name]:.3f}" for name in shown if name in scores.overall
        ]
        cause = ", as they have neither labels nor candidates" if scores.bags else ""
        found = ", ".join(known) or f"not scored{cause}"
        if known and not len(scores.labels):
            found += ". With no true labels, these measure agreement with the readers"
        line = f"{counted(len(scores.predicted), 'held-out bag')}: {found}. {self.separation}"
        return [line, *(text_table(site_rows(scores)).splitlines() if scores.by_site else ())]

    def as_json(self) -> dict[str, Any]:
        scores = self.scores
        agreement = scores and scores.estimated_accuracy
        return {
            **(scores.numbers() if scores else dict.fromkeys(SCORE_NAMES)),
            "estimated_accuracy": agreement and agreement.as_json(),
            "kept_apart": self.separation,
            "unscored_bags": len(scores.predicted) - scores.bags if scores else 0,
            "held_out": scores and scores.as_json(),
        }


def write_model_and_predictions(
    checkpoint: Checkpoint,
    parts: Parts,
    seen: TrainingFingerprints | None,
    origin: Sequence[str],
    folder: Path,
) -> tuple[HeldOutScores, BagPredictions]:
    """`seen` is what `--init`'s model learned from, and `origin` opens the model card.

    Beside the scores come the training bags' predictions.
    """
    checkpoint.save(folder / run_folder.MODEL_NAME)
    results = predict_with(checkpoint, parts.training)
    write_results(folder / run_folder.DISAMBIGUATION, tabulate(results, checkpoint.classes))
    if results.candidates is not None:
        write_results(folder / run_folder.SECOND_READING, _second_reading(results, checkpoint.classes))
        if doubted := int(results.doubted().sum()):
            bags = counted(doubted, "training bag")
            say(f"the model believes no candidate of {bags}: see {run_folder.DISAMBIGUATION}")

    scores = HeldOutScores()
    if parts.test is not None:
        parts.test.save(folder / run_folder.BAGS)
        scores = _score(checkpoint, parts.test, parts.separation, seen)
    write_model_card(folder / run_folder.MODEL_CARD, checkpoint, parts.training, origin, *scores)
    return scores, results


def describe_parts(parts: Parts) -> dict[str, Any]:
    """For metrics.json."""
    return {
        **{f"{name}_bags": len(getattr(parts, name) or ()) for name in ("training", "test", "calibration")},
        "classes": parts.training.class_names(),
        "schemas": [schema.as_dict() for schema in parts.training.schemas],
    }


def predict_with(checkpoint: Checkpoint, bags: Bags) -> BagPredictions:
    return classify(
        checkpoint.predict, bags, count_votes=checkpoint.posterior if checkpoint.readers else None
    )


def with_label_sets(
    checkpoint: Checkpoint, bags: Bags, probabilities: Floats, posterior: Floats | None, kind: CalibrationKind
) -> Checkpoint:
    """Calibrated on predictions of `bags` that were not fitted to them."""
    texts = {name: own for name, own in checkpoint.texts.items() if name != CALIBRATED_ON}
    if kind == "strict":
        scores = calibration_scores(probabilities, bags)
    else:
        assert posterior is not None
        scores, texts[CALIBRATED_ON] = posterior_calibration_scores(probabilities, posterior), (kind,)
    return replace(checkpoint, calibration=scores, texts=texts).also_trained_on(bags)


def _score(
    checkpoint: Checkpoint, test: Bags, separation: str | None, seen: TrainingFingerprints | None
) -> HeldOutScores:
    prediction, scored = predict_with(checkpoint, test).prediction, None
    if seen is not None:
        found = seen.find(test)
        unscored = with_their_groups(found, test.groups)
        scored, separation = ~unscored, f"{separation} {describe_unscored(found, unscored, seen.complete)}"
    scores = score_cohort(
        prediction.probabilities,
        test,
        checkpoint.classes,
        prediction.posterior,
        ordinal=checkpoint.model.settings.ordinal,
        sites=test.sites,
        readings=test.readings,
        scored=scored,
    )
    return HeldOutScores(scores, separation)


def _second_reading(results: BagPredictions, classes: tuple[str, ...]) -> Table:
    """The bags whose resolved label is least sure come first."""
    posterior = results.prediction.posterior
    assert posterior is not None
    order = results.review_order()
    return {
        "id": Words(results.ids[order]),
        "candidate": Choices(posterior.argmax(axis=1)[order], classes),
        "uncertainty": PlainColumn(results.uncertainty()[order]),
    }


def report_readers(checkpoint: Checkpoint, training: Bags, results: BagPredictions, path: Path) -> None:
    readers = checkpoint.reader_model
    if readers is None or training.readings is None:
        return
    found = measure_reliabilities(readers, training.readings, results.prediction.probabilities)
    order = np.argsort(-found.estimate, kind="stable")
    errors = readers.confusions[order] * (1 - np.eye(len(checkpoint.classes), dtype=np.float32))
    true, said = np.divmod(errors.reshape(len(order), -1).argmax(axis=1), len(checkpoint.classes))
    table: Table = {
        "reader": Choices(order, readers.names),
        "readings": PlainColumn(found.readings[order]),
        "reliability": PlainColumn(found.estimate[order].round(4)),
        "low": PlainColumn(found.low[order].round(4)),
        "high": PlainColumn(found.high[order].round(4)),
        "mistakes": Choices(true, checkpoint.classes),
        "for": Choices(said, checkpoint.classes),
        "how_often": PlainColumn(errors.max(axis=(1, 2)).astype(np.float64).round(4)),
    }
    write_results(path, table)

    half = _SHOWN_READERS // 2
    for reader in order if len(order) <= _SHOWN_READERS else [*order[:half], *order[-half:]]:
        say(
            f"reader {readers.names[reader][:80]!r} agrees with the other readers and the model "
            f"{found.estimate[reader]:.2f} of the time ({found.low[reader]:.2f} to {found.high[reader]:.2f}), "
            f"judged from {counted(found.readings[reader], 'reading')}"
        )
    say(
        f"{path.name} has all {len(order):,} readers; {run_folder.SECOND_READING} ranks the bags to read again"
    )
