"""An image is its pixels, as an array of height, width and bands. The rest is unknown."""

import numpy as np
from torch._shapesafe import Unlisted, some_count

_BANDS = {"L": 1, "P": 1, "RGB": 3, "HSV": 3, "YCbCr": 3, "RGBA": 4, "CMYK": 4}

class Image(Unlisted):
    def __init__(self, height, width, bands, dtype):
        self.height, self.width, self._bands, self._dtype = height, width, bands, dtype

    @property
    def size(self):
        return self.width, self.height

    def __array__(self):
        if self._bands == 1:
            return np.zeros((self.height, self.width), self._dtype)
        return np.zeros((self.height, self.width, self._bands), self._dtype)

    def __enter__(self):
        return self

    def convert(self, mode=None, *args, **kwargs):
        return new(mode, self.size)

    def resize(self, size, *args, **kwargs):
        return Image(size[1], size[0], self._bands, self._dtype)

    def copy(self):
        return self.resize(self.size)

    def crop(self, box=None):
        return self.resize((some_count(), some_count()))

    def transpose(self, method):
        return self if self.height == self.width else self.crop()

    def rotate(self, angle, resample=0, expand=False, *args, **kwargs):
        return self.crop() if expand else self.copy()

    def filter(self, filter):
        return self.copy()

    def thumbnail(self, size, *args, **kwargs):
        self.height, self.width = some_count(1), some_count(1)

    def draft(self, mode, size):
        self.thumbnail(size)
        self._bands = some_count(1)

    def putalpha(self, alpha):
        self._bands = some_count(2)

def new(mode, size, color=0):
    if mode in _BANDS:
        return Image(size[1], size[0], _BANDS[mode], np.uint8)
    return Image(size[1], size[0], some_count(1), Unlisted())

def open(fp, mode="r", formats=None):
    return Image(some_count(1), some_count(1), some_count(1), Unlisted())

def fromarray(obj, mode=None):
    if mode is not None:
        return new(mode, (obj.shape[1], obj.shape[0]))
    return Image(obj.shape[0], obj.shape[1], 1 if obj.ndim == 2 else obj.shape[2], obj.dtype)
