"""What the usual transforms do to the size, bands and dtype of a PIL image or a tensor."""

import torch
from PIL.Image import Image
from torch._shapesafe import Unlisted, some_count
from torch.nn import Module
from torchvision.transforms.functional import (
    center_crop,
    normalize,
    pil_to_tensor,
    resize,
    to_grayscale,
    to_tensor,
)

class _Transform(Module, Unlisted):
    """It keeps the image's type, unless `_change` is overridden."""

    def __init__(self, *args, **kwargs):
        pass

    def forward(self, img, *others):
        is_image = isinstance(img, (Image, torch.Tensor))
        return self._change(img) if is_image and not others else Unlisted()

    def _change(self, img):
        return img

class ColorJitter(_Transform): ...
class RandomHorizontalFlip(_Transform): ...
class RandomVerticalFlip(_Transform): ...
class RandomGrayscale(_Transform): ...
class RandomAffine(_Transform): ...
class RandomPerspective(_Transform): ...
class RandomErasing(_Transform): ...
class GaussianBlur(_Transform): ...
class RandomInvert(_Transform): ...
class RandomPosterize(_Transform): ...
class RandomSolarize(_Transform): ...
class RandomAdjustSharpness(_Transform): ...
class RandomAutocontrast(_Transform): ...
class RandomEqualize(_Transform): ...
class AutoAugment(_Transform): ...
class RandAugment(_Transform): ...
class TrivialAugmentWide(_Transform): ...
class AugMix(_Transform): ...
class ElasticTransform(_Transform): ...

class Compose(Unlisted):
    def __init__(self, transforms):
        self.transforms = transforms

    def __call__(self, img, *others):
        if others:
            return Unlisted()
        for transform in self.transforms:
            img = transform(img)
        return img

class RandomApply(_Transform):
    def __init__(self, transforms, p=0.5):
        self.transforms = transforms

    def _change(self, img):
        return Compose(self.transforms)(img) if some_count() else img

class Lambda(Unlisted):
    def __init__(self, lambd):
        self.lambd = lambd

    def __call__(self, img):
        return self.lambd(img)

class ToTensor(Unlisted):
    def __call__(self, pic):
        return to_tensor(pic)

class PILToTensor(Unlisted):
    def __call__(self, pic):
        return pil_to_tensor(pic)

class ConvertImageDtype(_Transform):
    def __init__(self, dtype):
        self.dtype = dtype

    def _change(self, img):
        return img.to(dtype=self.dtype)

class Normalize(_Transform):
    def __init__(self, mean, std, inplace=False):
        self.mean, self.std = mean, std

    def _change(self, img):
        return normalize(img, self.mean, self.std)

class Resize(_Transform):
    def __init__(self, size, interpolation=None, max_size=None, antialias=True):
        self._size, self._max_size = size, max_size

    def _change(self, img):
        return resize(img, self._size, max_size=self._max_size)

class CenterCrop(_Transform):
    def __init__(self, size, *args, **kwargs):
        self._size = size

    def _change(self, img):
        return center_crop(img, self._size)

class RandomCrop(CenterCrop): ...
class RandomResizedCrop(CenterCrop): ...

class Pad(_Transform):
    def __init__(self, padding, fill=0, padding_mode="constant"):
        self.padding = padding

    def _change(self, img):
        sides = [self.padding] if isinstance(self.padding, int) else list(self.padding)
        left, top, right, bottom = sides * (4 // len(sides))
        height, width = (img.height, img.width) if isinstance(img, Image) else img.shape[-2:]
        return center_crop(img, (top + height + bottom, left + width + right))

class RandomRotation(_Transform):
    def __init__(self, degrees, interpolation=None, expand=False, center=None, fill=0):
        self.expand = expand

    def _change(self, img):
        return center_crop(img, (some_count(1), some_count(1))) if self.expand else img

class Grayscale(_Transform):
    def __init__(self, num_output_channels=1):
        self.num_output_channels = num_output_channels

    def _change(self, img):
        return to_grayscale(img, self.num_output_channels)
