"""Learning the readers from their readings and from the present belief about each bag's class.

A reader either attends, and then confuses classes as the whole crowd does, or guesses with leanings of their
own. That is only the prior: their own counts take over as they grow, as fast as the readers' differences warrant.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mipl_runtime._internal.bags import Readings
from mipl_runtime._internal.base import Doubles, Floats, InputError
from mipl_runtime._internal.model import ReaderModel

# Between two readers' errors on one bag. Readings alone cannot show it, since a bag that fools everyone looks
# like agreement. This value suits real crowd workers, and costs little where readers are independent.
ERROR_CORRELATION = 0.2

_MOST_CONFUSIONS = 1 << 22  # readers x classes x classes
_FIRST_RELIABILITY = 0.8  # before anything is known; above chance, which is what ties a class to its name
_FURTHER_GRADE = 0.15  # with --ordinal, how much rarer an error is for each further grade that it spans
_FAR_GRADE = 1e-4  # but a slip of the pen can span any number
_MIXTURE_ROUNDS = 15
_ATTENTION_PRIOR = 4.0  # readings' worth of the crowd's share of attention, given to each reader
_PRIOR_STRENGTHS = (4.0, 32.0, 256.0)  # readings' worth of the prior, for each reader and class
_INTERVAL = (0.025, 0.975)


class Reliabilities(NamedTuple):
    """Each [R]. A reader's reliability is how often they name the true class."""

    readings: NDArray[np.int64]
    estimate: Doubles
    low: Doubles
    high: Doubles


def has_votes(readings: Readings | None) -> bool:
    """Whether there are several readers, and not too many to learn."""
    return readings is not None and len(np.unique(readings.readers)) > 1 and not _too_many(readings)


def _too_many(readings: Readings) -> bool:
    return bool(len(readings.names) * readings.named.shape[1] ** 2 > _MOST_CONFUSIONS)


def check_readings(readings: Readings | None) -> Readings:
    if readings is None or not len(readings):
        raise InputError(
            "--readers needs to know who said what: give --labels a sheet with a column for each reader "
            "(name them with --label-column), or with a row for each reading "
            "(name the readers' column with --reader-column)"
        )
    class_count = readings.named.shape[1]
    if _too_many(readings):
        raise InputError(
            f"--readers cannot learn the confusions of {len(readings.names):,} readers among {class_count:,} "
            f"classes: readers x classes x classes may be at most {_MOST_CONFUSIONS:,}"
        )
    return readings


def first_beliefs(readings: Readings, bag_count: int, *, ordinal: bool) -> Doubles:
    """[B, k], from the votes alone, with every reader taken as equally good."""
    class_count = readings.named.shape[1]
    alike = ReaderModel((), _usual_confusions(class_count, ordinal)[None].astype(np.float32))
    return alike.posterior(np.ones((bag_count, class_count)), readings).astype(np.float64)


def fit_confusions(readings: Readings, beliefs: Doubles, *, ordinal: bool) -> Floats:
    """As `ReaderModel.confusions`: the step of EM that follows from `beliefs` [B, k], each bag's posterior."""
    usual = _usual_confusions(readings.named.shape[1], ordinal)
    counts = _expected_counts(readings, beliefs, usual)
    priors, crowd = _fit_mixture(counts, usual)
    return np.concatenate([_shrunk(counts, priors), crowd[None]]).astype(np.float32)


def reader_model(readings: Readings, confusions: Floats, classifier_error: float = 0.0) -> ReaderModel:
    """What a trained model keeps: the readers who gave one of `readings`, and the crowd."""
    seen = np.unique(readings.readers)
    names = tuple(readings.names[seen].tolist())
    return ReaderModel(names, confusions[[*seen, -1]], ERROR_CORRELATION, classifier_error)


def measure_reliabilities(readers: ReaderModel, readings: Readings, probabilities: Floats) -> Reliabilities:
    """Of the `reader_model` of these readings, with 95% intervals.

    A reading of a hard bag says less about its reader. Louis's formula gives how much less.
    """
    from scipy.special import betaincinv  # slow to import, and a command's help needs this module

    beliefs = replace(readers, correlation=0.0).posterior(probabilities, readings).astype(np.float64)
    estimate = np.diagonal(readers.confusions[:-1], axis1=1, axis2=2) @ beliefs.mean(axis=0)

    _, reader, given = np.unique(readings.readers, return_inverse=True, return_counts=True)
    right = (beliefs[readings.bags] * readings.named).sum(axis=1).clip(0, 1)
    uncertainty = np.bincount(reader, right * (1 - right))
    worth = np.maximum(given - uncertainty / (estimate * (1 - estimate)), 0)
    low, high = (betaincinv(worth * estimate + 0.5, worth * (1 - estimate) + 0.5, end) for end in _INTERVAL)
    return Reliabilities(given, estimate, np.minimum(low, estimate), np.maximum(high, estimate))


def _usual_confusions(class_count: int, ordinal: bool) -> Doubles:
    """[y, c]: what is expected of a reader before any reading is seen."""
    distances = np.abs(np.subtract.outer(*[np.arange(class_count)] * 2))
    errors = np.maximum(_FURTHER_GRADE**distances, _FAR_GRADE) if ordinal else np.ones(distances.shape)
    return np.where(
        distances, (1 - _FIRST_RELIABILITY) * _normalised(errors * (distances > 0)), _FIRST_RELIABILITY
    )


def _expected_counts(readings: Readings, beliefs: Doubles, usual: Doubles) -> Doubles:
    """[R, y, c]: how often each reader said c of class y. A hedge is shared out, mostly to y if it names y."""
    class_count = readings.named.shape[1]
    named = readings.named.astype(np.float64)
    scaled = beliefs[readings.bags] / (named @ usual.T)
    rows, said = np.nonzero(readings.named)
    counts = np.zeros((len(readings.names), class_count, class_count))
    np.add.at(counts.swapaxes(1, 2), (readings.readers[rows], said), scaled[rows])
    return counts * usual


def _fit_mixture(counts: Doubles, expected: Doubles) -> tuple[Doubles, Doubles]:
    """Each reader's confusions [R, y, c] as a mixture of attending and guessing, and a newcomer's [y, c]."""
    reader_count, class_count, _ = counts.shape
    given = counts.sum(axis=(1, 2))
    attentive = expected
    attention = np.full(reader_count, _FIRST_RELIABILITY)
    guesses = np.full((reader_count, class_count), 1 / class_count)

    def parts() -> tuple[Doubles, Doubles]:
        share = attention[:, None, None]
        return share * attentive, (1 - share) * guesses[:, None]

    for _ in range(_MIXTURE_ROUNDS):
        by_attending, by_guessing = parts()
        attended = counts * by_attending / (by_attending + by_guessing)
        attentive = _normalised(attended.sum(axis=0) + class_count * expected)
        guesses = _normalised((counts - attended).sum(axis=1) + 1)
        usual = (attended.sum() + _FIRST_RELIABILITY) / (given.sum() + 1)
        attention = (attended.sum(axis=(1, 2)) + _ATTENTION_PRIOR * usual) / (given + _ATTENTION_PRIOR)
    by_attending, by_guessing = parts()
    return by_attending + by_guessing, usual * attentive + (1 - usual) / class_count


def _shrunk(counts: Doubles, priors: Doubles) -> Doubles:
    """Each row's posterior mean, over the prior's strengths too. How common each strength is, is learned, so
    one reader's habit with one class can stand out while the other rows stay with the crowd."""
    log_evidence = np.stack(
        [_log_evidence(counts, strength * priors) for strength in _PRIOR_STRENGTHS], axis=2
    )
    evidence = np.exp(log_evidence - log_evidence.max(axis=2, keepdims=True))
    shares = np.ones(len(_PRIOR_STRENGTHS))
    for _ in range(_MIXTURE_ROUNDS):
        weights = _normalised(evidence * shares)
        shares = weights.sum(axis=(0, 1)) + 1
    means = np.stack([_normalised(counts + strength * priors) for strength in _PRIOR_STRENGTHS], axis=2)
    shrunk: Doubles = (weights[..., None] * means).sum(axis=2)
    return shrunk


def _log_evidence(counts: Doubles, prior: Doubles) -> Doubles:
    """[R, y]: of each row's counts under a Dirichlet prior, up to a constant."""
    from scipy.special import gammaln

    by_cell = gammaln(prior + counts) - gammaln(prior)
    by_row = gammaln(prior.sum(axis=2)) - gammaln((prior + counts).sum(axis=2))
    log_evidence: Doubles = by_cell.sum(axis=2) + by_row
    return log_evidence


def _normalised(counts: Doubles) -> Doubles:
    shares: Doubles = counts / counts.sum(axis=-1, keepdims=True)
    return shares
