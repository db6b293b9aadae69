"""What the validation bags, which the first cycle leaves out of the loss, show of a model. No true label is used."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mipl_runtime._internal.bags import Bags
from mipl_runtime._internal.base import Doubles, Indices, Mask, counted
from mipl_runtime._internal.scores import softmax
from mipl_training._internal.datasets import draw_split

_GAIN = 0.5  # in the logits' scale, for each share of the bags that only the second cycle learns from
_SMALL_SET = 1000  # bags; a larger set has less to gain from more
_SHARE_ROUNDS = 30
_WRONG_PER_CONTRADICTED = 1.5  # some are learned by heart, and a few validation bags may have more
_MOST_WRONG = 0.15
_ERRORS = np.linspace(0.005, 0.995, 100)
_ERROR_QUANTILE = 0.9  # of its posterior, so that a classifier must earn its weight against the readers
LEAST_ERROR = 0.1  # new bags are seldom as like the training bags as the validation bags are
_CHANCE_GAIN = 2.0  # in the summed log likelihood; guessing gains more on about one run in twenty


class Validation(NamedTuple):
    bag_count: float
    gain: float  # in the summed log likelihood of their labels, over the class shares'
    classifier_error: float  # as `ReaderModel.classifier_error`

    @property
    def learned_nothing(self) -> bool:
        return self.gain < _CHANCE_GAIN

    def remark(self) -> str:
        bags = counted(round(self.bag_count), "validation bag")
        if self.learned_nothing:
            return (
                f"Nothing was learned, as far as {bags} can tell: their labels were predicted no better than by "
                "the class shares, allowing for chance. Check that the labels belong to these bags, or add bags."
            )
        ratio = np.exp(self.gain / self.bag_count)
        return (
            f"The labels of {bags} were on average {ratio:.2f} times as likely as by the class shares alone."
        )


def draw_validation_bags(bags: Bags, share: float, seed: int) -> Indices:
    """About `share` of the bags, in whole groups. One group cannot be divided, but its bags can."""
    return draw_split(bags, 1 - share, seed, lenient=True)[1]


def second_cycle_gain(withheld: float, bag_count: int) -> float:
    """The temperature is fitted to the first cycle's model, which the validation bags then improve. This is
    a rule of thumb for how much surer that makes it."""
    return 1 + _GAIN * withheld * min(1, _SMALL_SET / bag_count)


def suspect_share(logits: NDArray[np.floating], candidates: Mask) -> float:
    """The share of the labels that may be wrong, from bags that the model learned from. A few dozen validation
    bags cannot tell it. A label that is still contradicted after training on it is likelier wrong than hard."""
    contradicted = ~candidates[np.arange(len(logits)), logits.argmax(axis=1)]
    return min(_WRONG_PER_CONTRADICTED * float(contradicted.mean()), _MOST_WRONG)


def validate(
    logits: NDArray[np.floating], support: NDArray[np.floating], others: NDArray[np.floating]
) -> Validation:
    """From the validation bags' calibrated logits and their `support`, and the support of the other bags."""
    likelihoods = softmax(support)
    by_model, by_shares = (
        (softmax(logits) * likelihoods).sum(axis=1),
        likelihoods @ _class_shares(softmax(others)),
    )
    # At each error, that share of the bags is left to the class shares, so a wrong label costs a bounded amount.
    gains = np.array([np.log((1 - error) * by_model / by_shares + error).sum() for error in _ERRORS])
    error = float(_ERRORS[np.searchsorted(softmax(gains[None])[0].cumsum(), _ERROR_QUANTILE)])
    return Validation(len(logits), float(gains.max()), max(error, LEAST_ERROR))


def _class_shares(likelihoods: Doubles) -> Doubles:
    """[k], by EM, with one more bag spread over the classes."""
    shares = np.full(likelihoods.shape[1], 1 / likelihoods.shape[1])
    for _ in range(_SHARE_ROUNDS):
        counts = shares * (likelihoods.T @ (1 / (likelihoods @ shares)))
        shares = (counts + 1 / len(shares)) / (len(likelihoods) + 1)
    return shares
