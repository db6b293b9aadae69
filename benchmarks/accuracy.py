"""The first two tables of docs/results.md.

Usage: python -m benchmarks.accuracy cohorts|readers
"""

import sys
from collections import defaultdict
from dataclasses import replace

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.cohorts import make_cohort, read_crowd
from benchmarks.peers import attention_mil
from benchmarks.timing import markdown
from mipl_runtime import Bags
from mipl_runtime._internal.base import Floats, Indices, say
from mipl_runtime._internal.scores import estimate_accuracy, score_predictions
from mipl_training import MiplClassifier

_SEEDS = range(3)
_METHODS = ("promipl", "promipl-plus")
_GUESSERS = 0.3  # the share of the readers

Figures = dict[str, float | None]


def _scores(probabilities: Floats, test: Bags) -> Figures:
    scores = score_predictions(probabilities, test)
    return {"Accuracy": scores["accuracy"], "Calibration error": scores["calibration_error"]}


def _resolved(posterior: Floats, test: Bags) -> Figures:
    right = posterior.argmax(axis=1) == test.labels
    return {"Resolved": float(right.mean()), "Ranking": roc_auc_score(right, posterior.max(axis=1))}


def _ours(method: str, train: Bags, test: Bags, seed: int, *, readers: bool = False) -> Figures:
    fitted = MiplClassifier(method, seed=seed, device="cpu", settings={"readers": readers}).fit(train)
    model = fitted.checkpoint_
    prediction = model.predict(test.instances, test.offsets, candidates=test.candidates, novelty=True)
    posterior = prediction.posterior
    if readers and test.readings is not None:
        posterior = model.posterior(prediction.probabilities, test.readings)
    estimate = estimate_accuracy(prediction.probabilities, posterior, test)
    assert posterior is not None
    assert prediction.unfamiliar is not None
    assert estimate is not None
    return {
        **_scores(prediction.probabilities, test),
        "Estimated": estimate.value,
        **_resolved(posterior, test),
        "Unfamiliar": float(prediction.unfamiliar.mean()),
    }


def _vote_shares(bags: Bags, seed: int) -> Floats:
    """[B, k], with ties broken at random."""
    assert bags.readings is not None
    shares = np.random.default_rng(seed).uniform(0, 1e-3, (len(bags), len(bags.class_names())))
    np.add.at(shares, bags.readings.bags, bags.readings.named)
    normalised: Floats = (shares / shares.sum(axis=1, keepdims=True)).astype(np.float32)
    return normalised


def _with_guessers(bags: Bags, guessers: Indices, random: np.random.Generator) -> Bags:
    """`guessers` are positions among the readers."""
    assert bags.readings is not None
    assert bags.candidates is not None
    named, guessed = bags.readings.named.copy(), np.isin(bags.readings.readers, guessers)
    named[guessed] = np.eye(named.shape[1], dtype=np.bool_)[
        random.integers(named.shape[1], size=guessed.sum())
    ]
    candidates = np.zeros_like(bags.candidates)
    np.logical_or.at(candidates, bags.readings.bags, named)
    return replace(bags, candidates=candidates, readings=replace(bags.readings, named=named))


def _by_vote(train: Bags, test: Bags, seed: int) -> Figures:
    probabilities = attention_mil.fit_and_predict(train, _vote_shares(train, seed).argmax(axis=1), test, seed)
    return _scores(probabilities, test) | _resolved(_vote_shares(test, seed), test)


def _by_truth(train: Bags, test: Bags, seed: int) -> Figures:
    assert train.labels is not None
    return _scores(attention_mil.fit_and_predict(train, train.labels, test, seed), test)


def cohorts(seed: int) -> dict[str, Figures]:
    rows: dict[str, Figures] = {}
    for name in "AB":
        train, test = make_cohort(name, seed)
        rows |= {f"{name}: `{method}`": _ours(method, train, test, seed) for method in _METHODS}
        rows[f"{name}: attention MIL, true labels"] = _by_truth(train, test, seed)
    return rows


def readers(seed: int) -> dict[str, Figures]:
    train, test = read_crowd()
    assert train.readings is not None
    assert test.readings is not None
    random = np.random.default_rng(seed)
    names = np.union1d(train.readings.names, test.readings.names)
    guessers = random.choice(names, round(_GUESSERS * len(names)), replace=False)
    spoiled_train, spoiled_test = (
        _with_guessers(bags, np.flatnonzero(np.isin(readings.names, guessers)), random)
        for bags, readings in ((train, train.readings), (test, test.readings))
    )
    return {
        "`promipl`": _ours("promipl", train, test, seed),
        **{f"`{method} --readers`": _ours(method, train, test, seed, readers=True) for method in _METHODS},
        "Majority vote, attention MIL": _by_vote(train, test, seed),
        "True labels, attention MIL": _by_truth(train, test, seed),
        "Guessers: `promipl --readers`": _ours("promipl", spoiled_train, spoiled_test, seed, readers=True),
        "Guessers: majority vote": _by_vote(spoiled_train, spoiled_test, seed),
    }


def main(name: str) -> None:
    measured: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for seed in _SEEDS:
        for row, figures in {"cohorts": cohorts, "readers": readers}[name](seed).items():
            known = {column: value for column, value in figures.items() if value is not None}
            say(
                f"seed {seed}, {row}: "
                + ", ".join(f"{column} {value:.4f}" for column, value in known.items())
            )
            for column, value in known.items():
                measured[row][column].append(value)
    columns = list(next(iter(measured.values())))
    means = [
        [row, *(f"{np.mean(values[column]):.3f}" if column in values else "" for column in columns)]
        for row, values in measured.items()
    ]
    print(markdown([["", *columns], *means]))


if __name__ == "__main__":
    main(*sys.argv[1:])
