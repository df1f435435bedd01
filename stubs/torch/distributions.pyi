"""The distributions that policies and autoencoders sample from."""

import torch

class Normal:
    def __init__(self, loc, scale, validate_args=None):
        self.loc = self.scale = self.mean = self.stddev = torch.as_tensor(loc + scale)

    def rsample(self, sample_shape=()):
        return self.loc.expand(*sample_shape, *self.loc.shape)

    def sample(self, sample_shape=()):
        return self.rsample(sample_shape).detach()

    def log_prob(self, value):
        return value - self.loc

    def entropy(self):
        return self.loc.clone()

class Categorical:
    def __init__(self, probs=None, logits=None, validate_args=None):
        self.probs = self.logits = logits if probs is None else probs

    def sample(self, sample_shape=()):
        return self.logits.new_zeros((*sample_shape, *self.logits.shape[:-1]), dtype=torch.int64)

    def log_prob(self, value):
        return self.entropy() + value.long()

    def entropy(self):
        return self.logits.sum(-1)
