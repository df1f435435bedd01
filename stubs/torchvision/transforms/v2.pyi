"""The second version's transforms, where they are given one image."""

import torch
from PIL.Image import Image
from torch._shapesafe import Unlisted
from torchvision.transforms import (
    AugMix as AugMix,
    AutoAugment as AutoAugment,
    CenterCrop as CenterCrop,
    ColorJitter as ColorJitter,
    Compose as Compose,
    ElasticTransform as ElasticTransform,
    GaussianBlur as GaussianBlur,
    Grayscale as Grayscale,
    Normalize as Normalize,
    Pad as Pad,
    PILToTensor as PILToTensor,
    RandAugment as RandAugment,
    RandomAdjustSharpness as RandomAdjustSharpness,
    RandomAffine as RandomAffine,
    RandomApply as RandomApply,
    RandomAutocontrast as RandomAutocontrast,
    RandomCrop as RandomCrop,
    RandomEqualize as RandomEqualize,
    RandomErasing as RandomErasing,
    RandomGrayscale as RandomGrayscale,
    RandomHorizontalFlip as RandomHorizontalFlip,
    RandomInvert as RandomInvert,
    RandomPerspective as RandomPerspective,
    RandomPosterize as RandomPosterize,
    RandomResizedCrop as RandomResizedCrop,
    RandomRotation as RandomRotation,
    RandomSolarize as RandomSolarize,
    RandomVerticalFlip as RandomVerticalFlip,
    Resize as Resize,
    ToTensor as ToTensor,
    TrivialAugmentWide as TrivialAugmentWide,
    _Transform,
)
from torchvision.transforms.functional import pil_to_tensor

class ToImage(_Transform):
    def _change(self, img):
        return pil_to_tensor(img) if isinstance(img, Image) else img

class ToDtype(_Transform):
    def __init__(self, dtype, scale=False):
        self.dtype = dtype

    def _change(self, img):
        if isinstance(img, Image):
            return img
        return img.to(dtype=self.dtype) if isinstance(self.dtype, torch.dtype) else Unlisted()
