"""The standard datasets: how many samples each has, and of which size."""

import numpy as np
import torch
from PIL.Image import new
from torch._shapesafe import Unlisted, some_count
from torch.utils.data import Dataset

class _Images(Dataset, Unlisted):
    """Labelled colour images, of any size unless a subclass says otherwise."""

    def _setup(self, transform, target_transform):
        self.transform, self.target_transform = transform, target_transform

    def _image(self):
        return new("RGB", (some_count(1), some_count(1)))

    def __getitem__(self, index):
        image, label = self._image(), some_count()
        if self.transform is not None:
            image = self.transform(image)
        return image, label if self.target_transform is None else self.target_transform(label)

    def __len__(self):
        return some_count()

class MNIST(_Images):
    def __init__(self, root, train=True, transform=None, target_transform=None, download=False):
        self._setup(transform, target_transform)
        self.data = torch.zeros(60000 if train else 10000, 28, 28, dtype=torch.uint8, device="cpu")
        self.targets = torch.zeros(len(self.data), dtype=torch.int64, device="cpu")

    train_data = test_data = property(lambda self: self.data)
    train_labels = test_labels = property(lambda self: self.targets)

    def _image(self):
        return new("L", (self.data.shape[2], self.data.shape[1]))

    def __len__(self):
        return len(self.data)

class FashionMNIST(MNIST): ...
class KMNIST(MNIST): ...

class CIFAR10(_Images):
    def __init__(self, root, train=True, transform=None, target_transform=None, download=False):
        self._setup(transform, target_transform)
        self.data = np.zeros((50000 if train else 10000, 32, 32, 3), np.uint8)

    def _image(self):
        return new("RGB", (self.data.shape[2], self.data.shape[1]))

    def __len__(self):
        return len(self.data)

class CIFAR100(CIFAR10): ...

class SVHN(_Images):
    def __init__(self, root, split="train", transform=None, target_transform=None, download=False):
        self._setup(transform, target_transform)

    def _image(self):
        return new("RGB", (32, 32))

class STL10(_Images):
    def __init__(
        self, root, split="train", folds=None, transform=None, target_transform=None, download=False
    ):
        self._setup(transform, target_transform)

    def _image(self):
        return new("RGB", (96, 96))

class FakeData(_Images):
    def __init__(
        self,
        size=1000,
        image_size=(3, 224, 224),
        num_classes=10,
        transform=None,
        target_transform=None,
        random_offset=0,
    ):
        self._setup(transform, target_transform)
        self.size, self.image_size = size, image_size

    def _image(self):
        bands, height, width = self.image_size
        return new({1: "L", 3: "RGB"}.get(bands), (width, height))

    def __len__(self):
        return self.size

class ImageFolder(_Images):
    def __init__(self, root, transform=None, target_transform=None, loader=None, *args, **kwargs):
        self._setup(transform, target_transform)
        self._loader = loader

    def _image(self):
        return super()._image() if self._loader is None else self._loader(Unlisted())

class ImageNet(ImageFolder):
    def __init__(self, root, split="train", **kwargs):
        super().__init__(root, **kwargs)

class Food101(_Images):
    def __init__(self, root, split="train", transform=None, target_transform=None, download=False):
        self._setup(transform, target_transform)

class Flowers102(Food101): ...
