"""Two unrelated models for the other programs."""

from torch import Tensor, nn

import shapesafe as ss
from shapesafe import Dim, Float


@ss.checked
class MLP(nn.Module):
    def __init__(self, features: Dim, classes: Dim) -> None:
        super().__init__()
        self.head = nn.Linear(features, classes)

    def forward(self, x: Float[Tensor, "batch features"]) -> Float[Tensor, "batch classes"]:
        logits: Tensor = self.head(x)
        return logits


class CNN(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(1, 1, 3)


def loss(model: MLP, x: Tensor) -> Tensor:
    return model.forward(x).sum()
