import torch
from torch._shapesafe import per_axis, require_divisible, resize_transposed
from torch.nn import Module, Parameter, UninitializedParameter, functional as F
from torch.nn.modules.lazy import LazyModuleMixin

class _ConvNd(Module):
    def __init__(
        self,
        in_channels,
        out_channels,
        kernel_size,
        stride,
        padding,
        dilation,
        transposed,
        output_padding,
        groups,
        bias,
        padding_mode,
        device=None,
        dtype=None,
    ):
        super().__init__()
        if groups != 1:
            require_divisible(in_channels, "in_channels", groups, "groups")
            require_divisible(out_channels, "out_channels", groups, "groups")
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.kernel_size = kernel_size
        self.stride = stride
        self.padding = padding
        self.dilation = dilation
        self.transposed = transposed
        self.output_padding = output_padding
        self.groups = groups
        self.padding_mode = padding_mode
        self.weight = Parameter(torch.empty(self._weight_shape(), device=device, dtype=dtype))
        if bias:
            self.bias = Parameter(torch.empty(out_channels, device=device, dtype=dtype))
        else:
            self.register_parameter("bias", None)

    def _weight_shape(self):
        if self.transposed:
            return (self.in_channels, self.out_channels // self.groups, *self.kernel_size)
        return (self.out_channels, self.in_channels // self.groups, *self.kernel_size)

    def reset_parameters(self):
        pass

class _Conv(_ConvNd):
    def __init__(
        self,
        in_channels,
        out_channels,
        kernel_size,
        stride=1,
        padding=0,
        dilation=1,
        groups=1,
        bias=True,
        padding_mode="zeros",
        device=None,
        dtype=None,
    ):
        axes = self._axes
        _ConvNd.__init__(
            self,
            in_channels,
            out_channels,
            per_axis(kernel_size, axes),
            per_axis(stride, axes),
            per_axis(padding, axes),
            per_axis(dilation, axes),
            False,
            per_axis(0, axes),
            groups,
            bias,
            padding_mode,
            device,
            dtype,
        )

    def forward(self, input):
        return self._conv_forward(input, self.weight, self.bias)

class Conv1d(_Conv):
    _axes = 1

    def _conv_forward(self, input, weight, bias):
        return F.conv1d(input, weight, bias, self.stride, self.padding, self.dilation, self.groups)

class Conv2d(_Conv):
    _axes = 2

    def _conv_forward(self, input, weight, bias):
        return F.conv2d(input, weight, bias, self.stride, self.padding, self.dilation, self.groups)

class Conv3d(_Conv):
    _axes = 3

    def _conv_forward(self, input, weight, bias):
        return F.conv3d(input, weight, bias, self.stride, self.padding, self.dilation, self.groups)

class _ConvTransposeNd(_ConvNd): ...

class _ConvTranspose(_ConvTransposeNd):
    def __init__(
        self,
        in_channels,
        out_channels,
        kernel_size,
        stride=1,
        padding=0,
        output_padding=0,
        groups=1,
        bias=True,
        dilation=1,
        padding_mode="zeros",
        device=None,
        dtype=None,
    ):
        axes = self._axes
        _ConvNd.__init__(
            self,
            in_channels,
            out_channels,
            per_axis(kernel_size, axes),
            per_axis(stride, axes),
            per_axis(padding, axes),
            per_axis(dilation, axes),
            True,
            per_axis(output_padding, axes),
            groups,
            bias,
            padding_mode,
            device,
            dtype,
        )

    def forward(self, input, output_size=None):
        extra = self.output_padding if output_size is None else 0
        output = self._convolve(
            input,
            self.weight,
            self.bias,
            self.stride,
            self.padding,
            extra,
            self.groups,
            self.dilation,
        )
        if output_size is None:
            return output
        return resize_transposed(output, output_size, self.stride, self._axes)

class ConvTranspose1d(_ConvTranspose):
    _axes = 1

    def _convolve(self, *arguments):
        return F.conv_transpose1d(*arguments)

class ConvTranspose2d(_ConvTranspose):
    _axes = 2

    def _convolve(self, *arguments):
        return F.conv_transpose2d(*arguments)

class ConvTranspose3d(_ConvTranspose):
    _axes = 3

    def _convolve(self, *arguments):
        return F.conv_transpose3d(*arguments)

class _LazyConvXdMixin(LazyModuleMixin):
    def _materialize(self, input):
        if self._first_call():
            self.in_channels = input.size(-self._axes - 1)
            self.weight = self._sized(self.weight, *self._weight_shape())

class _LazyConv(_LazyConvXdMixin):
    def __init__(
        self,
        out_channels,
        kernel_size,
        stride=1,
        padding=0,
        dilation=1,
        groups=1,
        bias=True,
        padding_mode="zeros",
        device=None,
        dtype=None,
    ):
        _Conv.__init__(
            self,
            0,
            out_channels,
            kernel_size,
            stride,
            padding,
            dilation,
            groups,
            bias,
            padding_mode,
            device,
            dtype,
        )
        self.weight = UninitializedParameter(device=device, dtype=dtype)

    def forward(self, input):
        self._materialize(input)
        return _Conv.forward(self, input)

class _LazyConvTranspose(_LazyConvXdMixin):
    def __init__(
        self,
        out_channels,
        kernel_size,
        stride=1,
        padding=0,
        output_padding=0,
        groups=1,
        bias=True,
        dilation=1,
        padding_mode="zeros",
        device=None,
        dtype=None,
    ):
        _ConvTranspose.__init__(
            self,
            0,
            out_channels,
            kernel_size,
            stride,
            padding,
            output_padding,
            groups,
            bias,
            dilation,
            padding_mode,
            device,
            dtype,
        )
        self.weight = UninitializedParameter(device=device, dtype=dtype)

    def forward(self, input, output_size=None):
        self._materialize(input)
        return _ConvTranspose.forward(self, input, output_size)

class LazyConv1d(_LazyConv, Conv1d): ...
class LazyConv2d(_LazyConv, Conv2d): ...
class LazyConv3d(_LazyConv, Conv3d): ...
class LazyConvTranspose1d(_LazyConvTranspose, ConvTranspose1d): ...
class LazyConvTranspose2d(_LazyConvTranspose, ConvTranspose2d): ...
class LazyConvTranspose3d(_LazyConvTranspose, ConvTranspose3d): ...
