"""A classifier for scikit-learn's 8x8 digits. `demo.py` trains it, then breaks it."""

import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torch.nn import functional as F

import shapesafe as ss
from shapesafe import Dim, Float, Int


@ss.checked
class Classifier(nn.Module):
    def __init__(self, features: Dim, classes: Dim, hidden: int = 128) -> None:
        super().__init__()
        self.body = nn.Linear(features, hidden)
        self.head = nn.Linear(hidden, classes)

    def forward(self, x: Float[Tensor, "batch features"]) -> Float[Tensor, "batch classes"]:
        x = self.body(x).relu()
        return self.head(x)


def build() -> Classifier:
    return Classifier(features=64, classes=10)


@ss.checked
def loss(
    model: Classifier, x: Float[Tensor, "batch 64"], y: Int[Tensor, "batch"]
) -> tuple[Float[Tensor, ""], dict[str, Tensor]]:
    logits = model(x)
    return F.cross_entropy(logits, y), {"accuracy": (logits.argmax(1) == y).float().mean()}


def load() -> tuple[Float[Tensor, "images 64"], Int[Tensor, "images"]]:
    pixels, labels = load_digits(return_X_y=True)
    return torch.tensor(pixels / 16, dtype=torch.float32), torch.tensor(labels)
