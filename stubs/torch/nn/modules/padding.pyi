from torch._shapesafe import per_axis, require_rank
from torch.nn import Module, functional as F

class _Pad(Module):
    def __init__(self, padding):
        super().__init__()
        self.padding = per_axis(padding, 2 * self._axes)

class _CircularPadNd(_Pad):
    def forward(self, input):
        require_rank(input, self._axes + 1, self._axes + 2)
        return F.pad(input, self.padding, "circular")

class _ReflectionPadNd(_Pad):
    def forward(self, input):
        return F.pad(input, self.padding, "reflect")

class _ReplicationPadNd(_Pad):
    def forward(self, input):
        return F.pad(input, self.padding, "replicate")

class _ConstantPadNd(_Pad):
    def __init__(self, padding, value):
        super().__init__(padding)
        self.value = value

    def forward(self, input):
        return F.pad(input, self.padding)

class CircularPad1d(_CircularPadNd):
    _axes = 1

class CircularPad2d(_CircularPadNd):
    _axes = 2

class CircularPad3d(_CircularPadNd):
    _axes = 3

class ReflectionPad1d(_ReflectionPadNd):
    _axes = 1

class ReflectionPad2d(_ReflectionPadNd):
    _axes = 2

class ReflectionPad3d(_ReflectionPadNd):
    _axes = 3

class ReplicationPad1d(_ReplicationPadNd):
    _axes = 1

class ReplicationPad2d(_ReplicationPadNd):
    _axes = 2

class ReplicationPad3d(_ReplicationPadNd):
    _axes = 3

class ConstantPad1d(_ConstantPadNd):
    _axes = 1

class ConstantPad2d(_ConstantPadNd):
    _axes = 2

class ConstantPad3d(_ConstantPadNd):
    _axes = 3

class ZeroPad1d(ConstantPad1d):
    def __init__(self, padding):
        super().__init__(padding, 0.0)

class ZeroPad2d(ConstantPad2d):
    def __init__(self, padding):
        super().__init__(padding, 0.0)

class ZeroPad3d(ConstantPad3d):
    def __init__(self, padding):
        super().__init__(padding, 0.0)
