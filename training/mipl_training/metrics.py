"""Scores of predicted probabilities. Only accuracy and calibration need true labels."""

import numpy as np

from mipl_runtime.arrays import Floats
from mipl_runtime.bags import Bags

Scores = dict[str, float | None]

SCORE_NAMES = ("accuracy", "candidate_likelihood", "candidate_rate")


def score(probabilities: Floats, bags: Bags) -> Scores:
    """Accuracy, the mean log probability of the candidate set, and how often the prediction is a candidate."""
    scores: Scores = dict.fromkeys(SCORE_NAMES)
    predicted = probabilities.argmax(axis=1)
    if bags.labels is not None:
        scores["accuracy"] = float((predicted == bags.labels).mean())
    if bags.candidates is not None:
        mass = (probabilities * bags.candidates).sum(axis=1, dtype=np.float64)
        scores["candidate_likelihood"] = float(np.log(np.maximum(mass, np.finfo(np.float32).tiny)).mean())
        scores["candidate_rate"] = float(bags.candidates[np.arange(len(bags)), predicted].mean())
    return scores


def describe(scores: Scores) -> str:
    known = [f"{name.replace('_', ' ')} {value:.4f}" for name, value in scores.items() if value is not None]
    return ", ".join(known) or "not scored, as they have neither labels nor candidates"
