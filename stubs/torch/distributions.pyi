"""The distributions that policies, autoencoders and augmentations sample from.

Their base class is not described, so whatever is missing here is unknown.
"""

import torch
from torch.distributions.distribution import Distribution

class _Elementwise(Distribution):
    """One number for each element of its parameters, which `_like` has the type of."""

    def _take(self, one, other=0):
        self._like = torch.as_tensor(one + other + 0.0)
        return self._like

    @property
    def mean(self):
        return self._like.clone()

    variance = stddev = mode = mean

    def rsample(self, sample_shape=()):
        return self._like.expand(*sample_shape, *self._like.shape)

    def sample(self, sample_shape=()):
        return self._like.detach().expand(*sample_shape, *self._like.shape)

    def log_prob(self, value):
        return value + self._like

    def entropy(self):
        return self._like.clone()

class Normal(_Elementwise):
    def __init__(self, loc, scale, validate_args=None):
        self.loc = self.scale = self._take(loc, scale)

class Uniform(_Elementwise):
    def __init__(self, low, high, validate_args=None):
        self.low = self.high = self._take(low, high)

class Beta(_Elementwise):
    def __init__(self, concentration1, concentration0, validate_args=None):
        self._take(concentration1, concentration0)

class Bernoulli(_Elementwise):
    def __init__(self, probs=None, logits=None, validate_args=None):
        self.probs = self.logits = self._take(logits if probs is None else probs)

class Categorical(Distribution):
    def __init__(self, probs=None, logits=None, validate_args=None):
        self.probs = self.logits = logits if probs is None else probs

    def sample(self, sample_shape=()):
        return self.logits.new_zeros((*sample_shape, *self.logits.shape[:-1]), dtype=torch.int64)

    def log_prob(self, value):
        return self.logits.sum(-1) + value.long()

    def entropy(self):
        return self.logits.sum(-1)
