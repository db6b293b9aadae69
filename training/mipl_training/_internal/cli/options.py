"""The options that `mipl-train` and `mipl-eval` share."""

from typing import Annotated, get_type_hints

import typer

from mipl_runtime._internal.backends import DeviceName
from mipl_runtime._internal.cli import with_options
from mipl_training._internal.methods import Settings

Device = Annotated[DeviceName, typer.Option(help="auto takes a CUDA GPU if torch sees one.")]

_SETTINGS = {
    "epochs": "Passes over the training bags.",
    "seed": "Of the weights, the noise and the order of bags. It does not move the splits.",
    "batch_size": "Bags a step.",
    "sample_instances": "Train on at most this many random instances of a bag at each step.",
    "learning_rate": "At the first epoch.",
    "weight_decay": "Of the weight matrices.",
    "dropout": "Of the embeddings.",
    "encoder": "By default image for 784 features, taken as 28 x 28 pixels; else features.",
    "layers": "Dense layers in the encoder: 1 or 2.",
    "embedding_width": "Of an encoded instance.",
    "attention_width": "Of the attention's gate.",
    "heads": "One attention head, or one for each class.",
    "standardize": "Standardise the attention scores within each bag.",
    "min_temperature": "Where the attention's temperature stops falling.",
    "entropy_weight": "Of the posterior's entropy in the bound; for demipl, of the attention's.",
    "reconstruction_weight": "Of the candidate set's likelihood in the bound.",
    "sparsity_weight": "Of elimipl's penalty on the candidates.",
    "inhibition_weight": "Of elimipl's and lws's penalty on the other classes.",
    "margin_weight": "Of miplma's margin loss.",
    "sharpening_weight": "Of promipl-plus's pull towards its own sharpened, averaged posteriors.",
    "instance_dropout": "The share of instances that promipl-plus hides from its attention in training.",
    "withheld": "The share of the training bags on whose candidates promipl-plus calibrates; 0 for none.",
    "shift": "The most pixels by which promipl-plus moves a training image, as it distorts it; 0 for neither.",
    "draws": "fastmipl's draws of its weights at each step.",
    "inducing_points": "Through which miplgp conditions on its training instances.",
    "preset": "The benchmark whose published settings to take. By default the one most like the data.",
}


_TYPES = get_type_hints(Settings)

with_settings = with_options(
    "chosen",
    {
        name: Annotated[_TYPES[name] | None, typer.Option(help=text, show_default=False)]
        for name, text in _SETTINGS.items()
    },
)
