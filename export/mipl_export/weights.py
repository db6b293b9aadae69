"""A trained model's weights as inference needs them, under the names that every backend knows."""

import copy

import torch
from torch import Tensor, nn

from mipl_runtime.arrays import Floats
from mipl_training.model import Promipl


@torch.no_grad()
def inference_weights(trained: Promipl) -> dict[str, Floats]:
    """The logits' normalisation is folded into the classifier, in float64 so that it rounds only once."""
    model = copy.deepcopy(trained).double()
    normalisation = model.normalisation
    gain, shift = normalisation.affine(normalisation.mean, normalisation.variance)
    tensors: dict[str, Tensor] = {
        "input.mean": model.encoder.scaling.mean,
        "input.scale": model.encoder.scaling.scale,
        "temperature": model.temperature,
        "classifier.weight": gain[:, None] * model.classifier.weight,
        "classifier.bias": shift,
    }
    modules: dict[str, nn.Module] = {
        "convolution": model.encoder.convolutions,
        "encoder": model.encoder.layers,
        "attention": model.attention,
        "posterior.0": model.posterior.hidden,
        "posterior.1": model.posterior.correction,
    }
    for prefix, module in modules.items():
        tensors.update(module.named_parameters(prefix))
    return {name: tensor.float().numpy() for name, tensor in tensors.items()}
