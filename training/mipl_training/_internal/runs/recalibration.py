"""`--recalibrate`: fitting a trained model to a new site from a few local readings. The network stays as it is."""

import copy
import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize

from mipl_runtime._internal.bags import UNKNOWN, Bags, quoted
from mipl_runtime._internal.base import Doubles, InputError, naming, say
from mipl_runtime._internal.diagnostics import with_their_groups
from mipl_runtime._internal.model import CalibrationKind
from mipl_runtime._internal.scores import STRAY, fit_temperature, safe_log, softmax
from mipl_training._internal.datasets import Parts, split_units
from mipl_training._internal.fitting import Checkpoint, fit_novelty
from mipl_training._internal.methods import AttentionModel
from mipl_training._internal.runs import folder as run_folder
from mipl_training._internal.runs.results import (
    HeldOutScores,
    describe_parts,
    predict_with,
    with_label_sets,
    write_model_and_predictions,
)
from mipl_training._internal.runs.start import Initial

_FEWEST_PATIENTS = 12  # from which familiar bags can be described
_MOST_FOLDS = 20
_ROUNDS = 3
# The shift's standard deviation, in the new logits: a few patients tell the class shares only roughly.
_SHIFT_PRIOR = 1.0


class Adjustment(NamedTuple):
    """The new logits are (old + shift) / temperature."""

    temperature: float
    shift: Doubles  # [k]

    def apply(self, logits: Doubles) -> Doubles:
        adjusted: Doubles = (logits + self.shift) / self.temperature
        return adjusted


def recalibrate(
    initial: Initial, parts: Parts, data: str, kind: CalibrationKind, folder: Path, record: dict[str, Any]
) -> HeldOutScores:
    """From `parts.training`, and fill the folder. `record` opens metrics.json."""
    started, old, local = time.perf_counter(), initial.checkpoint, parts.training
    model = copy.deepcopy(old.model)
    if not isinstance(model, AttentionModel):
        raise InputError(f"{initial.path}: {model.settings.method} has no attention network to recalibrate")
    with naming(data):
        support, units = _support(old, local), split_units(local)
        _check(old, local, support, units)
        logits = safe_log(predict_with(old, local).prediction.probabilities)
    adjustment = fit_adjustment(logits, support)
    with naming(initial.path):
        model.adjust_logits(1 / adjustment.temperature, torch.tensor(adjustment.shift, dtype=torch.float32))
    checkpoint = replace(old, model=model, arrays=old.arrays | fit_novelty(local))

    # Label sets hold only if calibrated on bags that nothing was fitted to, so each fold gets the others' fit.
    unfitted = np.empty_like(logits)
    for fold in np.unique(folds := units % _MOST_FOLDS):
        own = folds == fold
        unfitted[own] = fit_adjustment(logits[~own], support[~own]).apply(logits[own])
    probabilities, posterior = (softmax(each).astype(np.float32) for each in (unfitted, unfitted + support))
    checkpoint = with_label_sets(checkpoint, local, probabilities, posterior, kind)

    say(
        f"recalibrated {initial.path} on {len(local):,} bags, to the temperature {adjustment.temperature:.2f}"
    )
    origin = [
        f"This {model.settings.method} model was trained elsewhere, on bags that its own model card describes.",
        "Only its temperature, class shares, label sets and familiar bags were refitted, to the bags below.",
    ]
    scores, _ = write_model_and_predictions(checkpoint, parts, old.trained_on, origin, folder)
    record = record | {
        "init": initial.record,
        "recalibration": {"temperature": adjustment.temperature, "shift": adjustment.shift.tolist()},
        **describe_parts(parts._replace(calibration=local)),
        "calibrated_on": kind,
        **scores.as_json(),
        "seconds": time.perf_counter() - started,
        "settings": asdict(model.settings),
    }
    run_folder.write_json(folder / run_folder.METRICS, record)
    return scores


def fit_adjustment(logits: Doubles, support: Doubles) -> Adjustment:
    """The temperature and the shift in turn, each the most probable given the other."""
    shares, shift = softmax(support), np.zeros(logits.shape[1])

    def loss(bias: Doubles, tempered: Doubles) -> tuple[float, Doubles]:
        probabilities = softmax(tempered + bias)
        joint = (1 - STRAY) * probabilities * shares
        explained = joint.sum(axis=1, keepdims=True)
        likelihood = explained + STRAY / len(bias)
        slope = ((joint - explained * probabilities) / likelihood).sum(axis=0)
        return bias @ bias / (2 * _SHIFT_PRIOR**2) - np.log(likelihood).sum(), bias / _SHIFT_PRIOR**2 - slope

    temperature = fit_temperature(logits, support)
    for _ in range(_ROUNDS):
        shift = (
            temperature * minimize(loss, shift / temperature, (logits / temperature,), "L-BFGS-B", jac=True).x
        )
        temperature = fit_temperature(logits + shift, support)
    return Adjustment(temperature, shift)


def _support(checkpoint: Checkpoint, bags: Bags) -> Doubles:
    """[B, k]: the log likelihood of all that is known of each label: the truth, else the votes, else the candidates."""
    if bags.candidates is None:
        raise InputError("--recalibrate needs local readings: give --labels a sheet of them")
    support = np.where(bags.candidates, 0.0, -np.inf)
    if (readers := checkpoint.reader_model) is not None and (readings := bags.readings) is not None:
        support[readings.bags] = readers.support(readings, len(bags))[readings.bags]
    if bags.labels is not None:
        known = bags.labels != UNKNOWN
        support[known] = np.where(bags.labels[known, None] == np.arange(support.shape[1]), 0.0, -np.inf)
    return support


def _check(checkpoint: Checkpoint, bags: Bags, support: Doubles, units: NDArray[np.int64]) -> None:
    if (known := with_their_groups(checkpoint.trained_on.find(bags), bags.groups)).any():
        raise InputError(
            f"the model has learned from {known.sum():,} of these bags or their patients ({quoted(bags.ids[known])}), "
            "and is too sure of them: recalibrate on other bags, from the model as it was first trained"
        )
    read = len(np.unique(units[support.min(axis=1) < support.max(axis=1)]))
    if read < _FEWEST_PATIENTS:
        raise InputError(
            f"--recalibrate needs readings of {_FEWEST_PATIENTS} patients or more, and there are {read}"
        )
