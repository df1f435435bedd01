from jaxtyping import Float
from torch import Tensor, nn


class Net(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(3, 8, kernel_size=3)
        self.head = nn.Linear(8 * 13 * 13, classes)

    def forward(self, images: Float[Tensor, "batch 3 28 28"]) -> Tensor:
        maps = self.conv(images).relu()
        pooled = nn.functional.max_pool2d(maps, 2)
        features = pooled.flatten(1)
        return self.head(features)
