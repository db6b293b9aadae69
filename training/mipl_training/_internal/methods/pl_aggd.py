"""PL-AGGD: a neighbour graph, label confidences and a kernel regression, each refitted in turn."""

import math
from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor

from mipl_runtime._internal.bags import Bags
from mipl_training._internal.methods.model import normalised
from mipl_training._internal.methods.reduced import ReducedModel
from mipl_training._internal.steps import Noise, Step

_NEIGHBOURS = 10
_RIDGE = 0.05  # gamma; lambda and mu are 1
_ITERATIONS = 200


def project_onto_simplex(points: Tensor, allowed: Tensor | None = None) -> Tensor:
    """The nearest rows that are non-negative, sum to one, and are zero outside `allowed`."""
    if allowed is not None:
        points = torch.where(allowed, points, -1e30)
    ordered = points.sort(dim=1, descending=True).values
    counts = torch.arange(1, points.shape[1] + 1, device=points.device)
    return (points - ((ordered.cumsum(dim=1) - 1) / counts).amax(dim=1, keepdim=True)).clamp_min(0)


def minimise_on_simplex(
    gradient: Callable[[Tensor], Tensor], curvature: Tensor, start: Tensor, allowed: Tensor | None = None
) -> Tensor:
    """Accelerated projected gradient. `curvature` bounds the largest eigenvalue of the Hessian."""
    point = ahead = start
    for iteration in range(_ITERATIONS):
        previous, point = point, project_onto_simplex(ahead - gradient(ahead) / curvature, allowed)
        ahead = point + iteration / (iteration + 3) * (point - previous)
    return point


class PlAggd(ReducedModel):
    """An epoch is one round of the three updates over all bags, so there is no optimiser. In float64."""

    capturable = False
    fitted = (
        "vectors",
        "candidates",
        "bandwidth",
        "neighbours",
        "graph",
        "confidences",
        "coefficients",
        "intercept",
    )

    vectors: Tensor  # [m, width]
    candidates: Tensor  # [m, k]
    bandwidth: Tensor
    neighbours: Tensor  # [m, 10]
    graph: Tensor  # W, [m, 10]: each bag's weights on its neighbours
    confidences: Tensor  # F, [m, k]
    coefficients: Tensor  # A, [m, k]
    intercept: Tensor  # b, [k]

    def prepare(self, bags: Bags) -> Bags:
        reduced = super().prepare(bags)
        self.vectors = torch.tensor(reduced.instances, dtype=torch.float64, device=self.device)
        self.candidates = torch.tensor(bags.candidates, device=self.device)
        self.bandwidth = torch.pdist(self.vectors).mean().clamp_min(1e-12)
        distances = torch.cdist(self._directions, self._directions).fill_diagonal_(math.inf)
        self.neighbours = distances.topk(min(_NEIGHBOURS, len(bags) - 1), largest=False).indices
        self.confidences = normalised(self.candidates.double())
        self._fit_graph(self._directions)
        self._fit_confidences(None)
        self._fit_regression()
        return reduced

    def loss(self, step: Step, noise: Noise) -> Tensor:
        """One round, and the objective that it lowers, for each bag."""
        self._fit_graph(torch.cat([self._directions, self.confidences], dim=1))
        self._fit_confidences(self._outputs(self.vectors))
        self._fit_regression()
        outputs = self._outputs(self.vectors)
        smoothness = sum(
            (points - self._from_neighbours(points)).square().sum()
            for points in (self._directions, self.confidences)
        )
        ridge = _RIDGE * (self.coefficients * (outputs - self.intercept)).sum()
        return ((self.confidences - outputs).square().sum() + ridge + smoothness).float() / len(outputs)

    def classify(self, vectors: Tensor) -> Tensor:
        """The regression's outputs estimate confidences, so their positive parts serve as probabilities."""
        return self._outputs(vectors.double()).clamp_min(1e-9).log().float()

    def optimiser(self, learning_rate: Tensor) -> None:
        return None

    @cached_property
    def _directions(self) -> Tensor:
        return torch.nn.functional.normalize(self.vectors, dim=1)

    @cached_property
    def _factor(self) -> Tensor:
        kernel = self._kernel(self.vectors)
        kernel.diagonal().add_(_RIDGE)
        factor: Tensor = torch.linalg.cholesky(kernel)
        return factor

    def _kernel(self, vectors: Tensor) -> Tensor:
        return torch.cdist(vectors, self.vectors).square_().div_(-2 * self.bandwidth**2).exp_()

    def _outputs(self, vectors: Tensor) -> Tensor:
        return (
            torch.cat([self._kernel(part) @ self.coefficients for part in vectors.split(4096)])
            + self.intercept
        )

    def _from_neighbours(self, points: Tensor) -> Tensor:
        return (self.graph[:, :, None] * points[self.neighbours]).sum(dim=1)

    def _fit_graph(self, points: Tensor) -> None:
        """(W): each bag as the convex combination of its neighbours that comes closest to it."""
        differences = points[:, None] - points[self.neighbours]
        gram = differences @ differences.mT
        curvature = gram.diagonal(dim1=1, dim2=2).sum(dim=1, keepdim=True).clamp_min(1e-12)
        start = self.graph if len(self.graph) else normalised(torch.ones_like(gram[:, 0]))
        self.graph = minimise_on_simplex(lambda row: (gram * row[:, None]).sum(dim=2), curvature, start)

    def _fit_confidences(self, outputs: Tensor | None) -> None:
        """(F): smooth over the graph and, once there is a regression, close to its outputs."""
        targets = self.neighbours.flatten()

        def gradient(confidences: Tensor) -> Tensor:
            residual = confidences - self._from_neighbours(confidences)
            shares = (self.graph[:, :, None] * residual[:, None]).flatten(0, 1)
            smooth = residual.index_put((targets,), -shares, accumulate=True)
            return smooth if outputs is None else smooth + confidences - outputs

        # |I - W|^2 is at most its largest absolute row sum, 2, times its largest absolute column sum.
        columns = torch.ones_like(self.graph[:, 0]).index_put(
            (targets,), self.graph.flatten(), accumulate=True
        )
        self.confidences = minimise_on_simplex(
            gradient, 2 * columns.max() + 1, self.confidences, self.candidates
        )

    def _fit_regression(self) -> None:
        """(O): kernel ridge regression of the confidences, with an unpenalised intercept."""
        ones = torch.ones_like(self.confidences[:, :1])
        solved = torch.cholesky_solve(torch.cat([self.confidences, ones], dim=1), self._factor)
        self.intercept = solved[:, :-1].sum(dim=0) / solved[:, -1].sum()
        self.coefficients = solved[:, :-1] - solved[:, -1:] * self.intercept
