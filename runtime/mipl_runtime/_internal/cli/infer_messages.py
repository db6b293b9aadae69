"""What `mipl-infer` says on standard error once its predictions are written."""

import sys
import warnings
from collections.abc import Sequence

from mipl_runtime._internal.bags import UNKNOWN, quoted
from mipl_runtime._internal.base import Mask, counted, say
from mipl_runtime._internal.cli.read_options import report_skipped
from mipl_runtime._internal.diagnostics import CohortShift, describe_unscored
from mipl_runtime._internal.inference import Ensemble
from mipl_runtime._internal.model import describe_precision
from mipl_runtime._internal.predictions import BagPredictions
from mipl_runtime._internal.scores import CohortScores, cohort_text, score_cohort

_MOST_SHIFTS = 5


def say_done(results: BagPredictions, precisions: Sequence[str]) -> None:
    """`precisions` has each model's."""
    count, prediction, seconds = len(results.ids), results.prediction, results.seconds
    skipped = results.skipped
    if skipped and results.sources:  # their ids may repeat
        names = [results.sources[place].name for place in results.source_positions()]
        skipped = tuple(bag._replace(reason=f"{names[bag.position]}: {bag.reason}") for bag in skipped)
    report_skipped(skipped)
    precision = " and ".join(describe_precision(one, prediction.device) for one in dict.fromkeys(precisions))
    done = "classified and explained" if results.top else "classified"
    pace = f"{seconds * 1e3:,.1f} ms"
    if count > 1:
        pace += f" ({seconds * 1e6 / count:,.1f} microseconds a bag)"
    averaged = f", averaging {len(precisions)} models" if precisions[1:] else ""
    how = f"{prediction.backend} on {prediction.device}, {precision}{averaged}"
    say(f"{done} {counted(count, 'bag')} in {pace} with {how}")


def say_scores(results: BagPredictions, ensemble: Ensemble, *, by_folder: bool) -> tuple[CohortScores, str]:
    """With them comes a sentence on what the bags share with the training bags.

    `by_folder` says where the labels came from.
    """
    prediction, first, scored = results.prediction, ensemble.first, ~results.unscored()
    if prediction.label_sets is not None:
        say(f"{prediction.label_sets.sum() / len(scored):.2f} labels a set")
        if first.calibrated_on == "posterior":
            say("they are calibrated to agree with the readers, so they may hold the true class less often")
    if results.voted:
        say("the posterior counts the readers' votes; review_rank 1 is the bag most worth a second reading")

    found = ~scored if results.trained_on is None else results.trained_on
    separation = describe_unscored(found, ~scored, ensemble.trained_on.complete)
    scores = score_cohort(
        prediction.probabilities,
        results,
        first.classes,
        prediction.posterior,
        ordinal=all(member.ordinal for member in ensemble.members),
        sites=results.sites,
        readings=results.readings,
        scored=scored,
    )
    if scores.overall:
        _say_accuracy(results, scores, scored, by_folder)
        print(f"\n{cohort_text({'value': scores}, separation)}", file=sys.stderr)
    elif not scored.all():
        say(separation)
    return scores, separation


def _say_accuracy(results: BagPredictions, scores: CohortScores, scored: Mask, by_folder: bool) -> None:
    if not len(scores.labels):
        return
    assert results.labels is not None
    known, sets = scored & (results.labels != UNKNOWN), results.prediction.label_sets
    held = "" if sets is None else f"{sets[known, scores.labels].mean():.4f}"
    covered = held and (
        f", with the reader's label in {held} of the sets," if scores.lone_reader else f", coverage {held},"
    )
    count = len(scores.labels)
    labelled = f"{counted(count, 'bag')} with a {'label' if scores.lone_reader else 'true label'}"
    if by_folder:
        labelled = f"{counted(count, 'image')} in folders named after a class"
    say(f"{scores.title('accuracy')} {scores.overall['accuracy'].value:.4f}{covered} on the {labelled}")


def say_shifts(name: str, shifts: dict[str, CohortShift]) -> CohortShift:
    shifted = [source for source, shift in shifts.items() if shift.differs]
    if not shifted:
        say(shifts[name].verdict)
    for source in shifted[:_MOST_SHIFTS]:
        warnings.warn(f"{source}: {shifts[source].verdict}", stacklevel=1)
    if others := shifted[_MOST_SHIFTS:]:
        warnings.warn(f"the same goes for {counted(len(others), 'more file')}", stacklevel=1)
    if shifted and not shifts[name].differs:
        return CohortShift(True, f"{quoted(shifted)}: {shifts[shifted[0]].verdict}")
    return shifts[name]
