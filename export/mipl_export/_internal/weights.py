"""A trained model's weights as inference needs them, under the names that every backend knows."""

import copy

import torch
from torch import Tensor, nn

from mipl_runtime._internal.base import Floats
from mipl_runtime._internal.model import Layer, Weights
from mipl_training._internal.methods import AttentionModel, Promipl


@torch.no_grad()
def inference_weights(trained: AttentionModel) -> dict[str, Floats]:
    """The logits' normalisation is folded into the classifier, in float64 so that it rounds only once."""
    model = copy.deepcopy(trained).double()
    gain, shift = model.output.affine()
    tensors: dict[str, Tensor] = {
        Weights.MEAN: model.encoder.scaling.mean,
        Weights.SCALE: model.encoder.scaling.scale,
        Weights.TEMPERATURE: model.temperature,
        Weights.CLASSIFIER.weight: gain[:, None] * model.classifier.weight,
        Weights.CLASSIFIER.bias: shift,
    }
    if isinstance(model, Promipl):
        hidden, correction = model.posterior.hidden, model.posterior.correction
    else:  # other methods' posterior is their prediction within the candidates: a correction of zero
        classes = model.architecture.class_count
        hidden, correction = nn.Linear(model.architecture.latent_width + classes, 1), nn.Linear(1, classes)
        for parameter in (*hidden.parameters(), *correction.parameters()):
            parameter.zero_()
    modules: dict[Layer, nn.Module] = {
        **{Weights.convolution(index): module for index, module in enumerate(model.encoder.convolutions)},
        **{Weights.encoder(index): module for index, module in enumerate(model.encoder.layers)},
        **{Weights.attention(part): module for part, module in model.attention.named_children()},
        Weights.POSTERIOR_HIDDEN: hidden,
        Weights.POSTERIOR_OUTPUT: correction,
    }
    for layer, module in modules.items():
        tensors.update(module.named_parameters(layer.name))
    return {name: tensor.detach().float().numpy() for name, tensor in tensors.items()}
