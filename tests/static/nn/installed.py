"""Which of the samples the installed torch is too old for."""

import inspect
import re

from torch import nn

NORMS_TAKE_BIAS = "bias" in inspect.signature(nn.BatchNorm1d).parameters


def is_too_new(sample):
    if re.search("LinearCrossEntropyLoss|linear_cross_entropy", sample):
        return not hasattr(nn, "LinearCrossEntropyLoss")
    return not NORMS_TAKE_BIAS and bool(re.search(r"(Batch|Instance|Group)Norm.*bias=", sample))
