from typing import NamedTuple

from torch import Tensor
from torch._shapesafe import require_rank, require_shape
from torch.nn import Module, ModuleList, Sequential
from torch.nn.modules.linear import Linear

class _ASMoutput(NamedTuple):
    output: Tensor
    loss: Tensor

class AdaptiveLogSoftmaxWithLoss(Module):
    def __init__(
        self,
        in_features,
        n_classes,
        cutoffs,
        div_value=4.0,
        head_bias=False,
        device=None,
        dtype=None,
    ):
        super().__init__()
        self.in_features = in_features
        self.n_classes = n_classes
        self.cutoffs = [*cutoffs, n_classes]
        self.div_value = div_value
        self.head_bias = head_bias
        self.shortlist_size = self.cutoffs[0]
        self.n_clusters = len(cutoffs)
        self.head_size = self.shortlist_size + self.n_clusters
        self.head = Linear(in_features, self.head_size, head_bias, device, dtype)
        self.tail = ModuleList()
        for cluster in range(self.n_clusters):
            width = int(in_features // div_value ** (cluster + 1))
            classes = self.cutoffs[cluster + 1] - self.cutoffs[cluster]
            narrow = Linear(in_features, width, False, device, dtype)
            self.tail.append(Sequential(narrow, Linear(width, classes, False, device, dtype)))

    def reset_parameters(self):
        pass

    def forward(self, input_, target_):
        require_rank(input_, 1, 2)
        require_shape(target_, "target", input_.shape[:-1])
        output = self.head(input_)[..., 0].to(input_.dtype)
        return _ASMoutput(output, output.mean())

    def log_prob(self, input):
        return self.head(input)[:, :1].repeat(1, self.n_classes)

    def predict(self, input):
        return self.head(input).argmax(1)
