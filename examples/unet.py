"""A U-Net for images of any size. See its types with `shapesafe shapes`."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

import shapesafe as ss
from shapesafe import Dim, Float


def convolutions(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1),
        nn.SiLU(),
        nn.Conv2d(outputs, outputs, 3, padding=1),
        nn.SiLU(),
    )


@ss.checked
class Up(nn.Module):
    def __init__(self, channels: Dim) -> None:
        super().__init__()
        self.narrow = nn.Conv2d(2 * channels, channels, 1)
        self.mix = convolutions(2 * channels, channels)

    def forward(
        self,
        x: Float[Tensor, "batch 2*channels rows columns"],
        skip: Float[Tensor, "batch channels height width"],
    ) -> Float[Tensor, "batch channels height width"]:
        # With `scale_factor=2` here, the checker warns that only some sizes work.
        x = F.interpolate(self.narrow(x), size=skip.shape[-2:])
        both = torch.cat([skip, x], dim=1)
        return self.mix(both)


@ss.checked
class UNet(nn.Module):
    def __init__(self, colours: Dim, classes: Dim, base: int = 8) -> None:
        super().__init__()
        self.down1 = convolutions(colours, base)
        self.down2 = convolutions(base, 2 * base)
        self.middle = convolutions(2 * base, 4 * base)
        self.up2 = Up(2 * base)
        self.up1 = Up(base)
        self.head = nn.Conv2d(base, classes, 1)

    def forward(
        self, image: Float[Tensor, "batch colours height width"]
    ) -> Float[Tensor, "batch classes height width"]:
        fine = self.down1(image)
        coarse = self.down2(F.max_pool2d(fine, 2))
        x = self.middle(F.max_pool2d(coarse, 2))
        x = self.up2(x, coarse)
        x = self.up1(x, fine)
        return self.head(x)


def main() -> tuple[int, ...]:
    masks = UNet(colours=3, classes=5)(torch.randn(2, 3, 37, 50))
    return tuple(masks.shape)


if __name__ == "__main__":
    print(main())
