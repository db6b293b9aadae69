"""The fused forward pass in float64 NumPy, and random models and bags to feed it."""

import numpy as np

SHAPES = {
    "six-feature": {},
    "birdsong": {"features": 38, "classes": 13},
    "class-wise": {"class_wise": True},
    "two-layers": {"layers": 2},
    "odd": {"features": 5, "hidden": 37, "attention": 19, "classes": 3, "posterior": 11},
    "odd-class-wise": {"features": 17, "hidden": 70, "attention": 9, "classes": 25, "class_wise": True},
    "smallest": {"features": 1, "hidden": 1, "attention": 1, "classes": 2, "posterior": 1},
}
SLIDE_SHAPE = {"features": 1024, "hidden": 512, "attention": 128, "classes": 4}


def random_weights(
    seed=0, *, features=6, hidden=128, attention=64, classes=7, posterior=64, layers=1, class_wise=False
):
    """A model as sharp as a trained one, over raw features whose scales span six orders of magnitude."""
    rng = np.random.default_rng(seed)
    spread = 10.0 ** rng.uniform(-1, 5, features)
    weights = {
        "input.mean": spread * rng.normal(0, 3, features),
        "input.scale": 1 / spread,
        "temperature": 0.5,
    }

    def linear(name, outputs, inputs, gain):
        weights[f"{name}.weight"] = rng.normal(0, gain / np.sqrt(inputs), (outputs, inputs))
        weights[f"{name}.bias"] = rng.normal(0, 0.2, outputs)

    for layer in range(layers):
        linear(f"encoder.{layer}", hidden, hidden if layer else features, 1.4)
    linear("attention.tanh", attention, hidden, 1.4)
    linear("attention.sigmoid", attention, hidden, 1.4)
    heads = classes if class_wise else 1
    weights["attention.score.weight"] = rng.normal(0, 2 / np.sqrt(attention), (heads, attention))
    linear("classifier", classes, hidden, 3)
    linear("posterior.0", posterior, (classes if class_wise else hidden) + classes, 1)
    linear("posterior.1", classes, posterior, 1)
    return {name: np.array(array, np.float32) for name, array in weights.items()}


def random_bags(weights, sizes, seed=0):
    """Instances, offsets and candidates for bags of these sizes. About one bag in eight has every class."""
    rng = np.random.default_rng(seed)
    offsets = np.concatenate([[0], np.cumsum(sizes)]).astype(np.int64)
    bags, classes = len(sizes), len(weights["classifier.bias"])
    scaled = rng.standard_normal((offsets[-1], len(weights["input.mean"])), np.float32)
    candidates = rng.random((bags, classes)) < 0.3
    candidates[np.arange(bags), rng.integers(classes, size=bags)] = True
    candidates[rng.random(bags) < 0.125] = True
    return scaled / weights["input.scale"] + weights["input.mean"], offsets, candidates


def reference_predict(weights, instances, offsets, candidates, *, standardize=True, linear=None):
    """Probabilities, labels, posterior and attention, as `Model.predict` returns them but in float64.

    `linear(name, x)` may replace the plain layers.
    """
    w = {name: array.astype(np.float64) for name, array in weights.items()}
    starts, sizes = offsets[:-1], np.diff(offsets)

    def plain(name, x):
        return x @ w[f"{name}.weight"].T + w[f"{name}.bias"]

    linear = linear or plain

    def over_bag(operation, x):
        return np.repeat(operation.reduceat(x, starts), sizes, axis=0)

    h = np.maximum(linear("encoder.0", (instances - w["input.mean"]) * w["input.scale"]), 0)
    if "encoder.1.bias" in w:
        h = np.maximum(linear("encoder.1", h), 0)
    sigmoid = (1 + np.tanh(linear("attention.sigmoid", h) / 2)) / 2
    scores = (np.tanh(linear("attention.tanh", h)) * sigmoid) @ w["attention.score.weight"].T

    if standardize:
        n = np.repeat(sizes, sizes)[:, None]
        scores = scores - over_bag(np.add, scores) / n
        scores = scores / np.sqrt(over_bag(np.add, scores**2) / np.maximum(n - 1, 1) + 1e-4)
    attention = np.exp((scores - over_bag(np.maximum, scores)) / w["temperature"])
    attention /= over_bag(np.add, attention)

    if attention.shape[1] == 1:
        pooled = np.add.reduceat(attention * h, starts)
        logits = linear("classifier", pooled)
    else:
        pooled = logits = np.add.reduceat(attention * linear("classifier", h), starts)
    probabilities = _softmax(logits)

    posterior = None
    if candidates is not None:
        shift = linear("posterior.1", np.maximum(linear("posterior.0", np.hstack([pooled, candidates])), 0))
        posterior = _softmax(np.where(candidates, logits + shift, -np.inf))
        posterior = np.where(candidates.all(axis=1, keepdims=True), probabilities, posterior)
    return probabilities, probabilities.argmax(axis=1), posterior, attention


def _softmax(logits):
    exponentials = np.exp(logits - logits.max(axis=1, keepdims=True))
    return exponentials / exponentials.sum(axis=1, keepdims=True)
