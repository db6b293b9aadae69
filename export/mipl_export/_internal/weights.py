"""A trained model's weights as inference needs them, under the names that every backend knows."""

import copy

import torch
from torch import Tensor, nn

from mipl_runtime._internal.base import Floats
from mipl_training._internal.methods import AttentionModel, Promipl


@torch.no_grad()
def inference_weights(trained: AttentionModel) -> dict[str, Floats]:
    """The logits' normalisation is folded into the classifier, in float64 so that it rounds only once."""
    model = copy.deepcopy(trained).double()
    gain, shift = model.output.affine()
    tensors: dict[str, Tensor] = {
        "input.mean": model.encoder.scaling.mean,
        "input.scale": model.encoder.scaling.scale,
        "temperature": model.temperature,
        "classifier.weight": gain[:, None] * model.classifier.weight,
        "classifier.bias": shift,
    }
    if isinstance(model, Promipl):
        hidden, correction = model.posterior.hidden, model.posterior.correction
    else:  # other methods' posterior is their prediction within the candidates: a correction of zero
        classes = model.architecture.class_count
        hidden, correction = nn.Linear(model.architecture.latent_width + classes, 1), nn.Linear(1, classes)
        for parameter in (*hidden.parameters(), *correction.parameters()):
            parameter.zero_()
    modules: dict[str, nn.Module] = {
        "convolution": model.encoder.convolutions,
        "encoder": model.encoder.layers,
        "attention": model.attention,
        "posterior.0": hidden,
        "posterior.1": correction,
    }
    for prefix, module in modules.items():
        tensors.update(module.named_parameters(prefix))
    return {name: tensor.detach().float().numpy() for name, tensor in tensors.items()}
