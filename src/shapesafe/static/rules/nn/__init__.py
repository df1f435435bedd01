"""Rules for `torch.nn.functional`, and for what the layers in `stubs/torch/nn` call."""

from shapesafe.static.rules.nn import (
    activations,
    attention,
    class_losses,
    convolution,
    embedding,
    initialisers,
    kernels,
    layer_helpers,
    linear,
    losses,
    metric_losses,
    normalization,
    padding,
    pooling,
    recurrent,
    resampling,
)

__all__ = [
    "activations",
    "attention",
    "class_losses",
    "convolution",
    "embedding",
    "initialisers",
    "kernels",
    "layer_helpers",
    "linear",
    "losses",
    "metric_losses",
    "normalization",
    "padding",
    "pooling",
    "recurrent",
    "resampling",
]
