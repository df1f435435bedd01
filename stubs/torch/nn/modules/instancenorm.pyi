from torch._shapesafe import instance_norm
from torch.nn.modules.batchnorm import _LazyNormBase, _NormBase

class _InstanceNorm(_NormBase):
    def __init__(
        self,
        num_features,
        eps=1e-5,
        momentum=0.1,
        affine=False,
        track_running_stats=False,
        device=None,
        dtype=None,
        *,
        bias=True,
    ):
        super().__init__(
            num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias
        )

    def forward(self, input):
        return instance_norm(input, self._axes, self.running_mean, self.weight)

class InstanceNorm1d(_InstanceNorm):
    _axes = 1

class InstanceNorm2d(_InstanceNorm):
    _axes = 2

class InstanceNorm3d(_InstanceNorm):
    _axes = 3

class _LazyInstanceNorm(_LazyNormBase, _InstanceNorm):
    def forward(self, input):
        self._materialize(input, 1)
        return _InstanceNorm.forward(self, input)

class LazyInstanceNorm1d(_LazyInstanceNorm):
    _axes = 1

class LazyInstanceNorm2d(_LazyInstanceNorm):
    _axes = 2

class LazyInstanceNorm3d(_LazyInstanceNorm):
    _axes = 3
