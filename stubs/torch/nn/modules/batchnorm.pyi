import torch
from torch._shapesafe import is_script, require_rank
from torch.nn import Module, Parameter, UninitializedParameter, functional as F
from torch.nn.modules.lazy import LazyModuleMixin

class _NormBase(Module):
    def __init__(
        self,
        num_features,
        eps=1e-5,
        momentum=0.1,
        affine=True,
        track_running_stats=True,
        device=None,
        dtype=None,
        *,
        bias=True,
    ):
        super().__init__()
        self.num_features = num_features
        self.eps = eps
        self.momentum = momentum
        self.affine = affine
        self.track_running_stats = track_running_stats
        like = {"device": device, "dtype": dtype}
        if affine:
            self.weight = Parameter(torch.empty(num_features, **like))
        else:
            self.register_parameter("weight", None)
        self.register_parameter("bias", Parameter(self.weight.data) if affine and bias else None)
        mean = var = count = None
        if track_running_stats:
            mean, var = torch.empty(num_features, **like), torch.empty(num_features, **like)
            count = torch.zeros((), device=device, dtype=torch.int64)
        self.register_buffer("running_mean", mean)
        self.register_buffer("running_var", var)
        self.register_buffer("num_batches_tracked", count)

    def reset_running_stats(self):
        pass

    def reset_parameters(self):
        pass

class _BatchNorm(_NormBase):
    def _check_input_dim(self, input):
        pass

    def forward(self, input):
        self._check_input_dim(input)
        # An annotation that allows a batch of one may mean it for eval mode alone.
        training = is_script() and self.training
        statistics = self.running_mean, self.running_var
        return F.batch_norm(input, *statistics, self.weight, self.bias, training)

class BatchNorm1d(_BatchNorm):
    def _check_input_dim(self, input):
        require_rank(input, 2, 3)

class BatchNorm2d(_BatchNorm):
    def _check_input_dim(self, input):
        require_rank(input, 4)

class BatchNorm3d(_BatchNorm):
    def _check_input_dim(self, input):
        require_rank(input, 5)

class SyncBatchNorm(_BatchNorm):
    def __init__(
        self,
        num_features,
        eps=1e-5,
        momentum=0.1,
        affine=True,
        track_running_stats=True,
        process_group=None,
        device=None,
        dtype=None,
        *,
        bias=True,
    ):
        super().__init__(
            num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias
        )
        self.process_group = process_group

    @classmethod
    def convert_sync_batchnorm(cls, module, process_group=None):
        return module

class _LazyNormBase(LazyModuleMixin, _NormBase):
    def __init__(
        self,
        eps=1e-5,
        momentum=0.1,
        affine=True,
        track_running_stats=True,
        device=None,
        dtype=None,
        *,
        bias=True,
    ):
        _NormBase.__init__(
            self, 0, eps, momentum, affine, track_running_stats, device, dtype, bias=bias
        )
        self._replace_rows(UninitializedParameter(device=device, dtype=dtype).data)

    def _replace_rows(self, row):
        if self.weight is not None:
            self.weight = Parameter(row, self.weight.requires_grad)
        if self.bias is not None:
            self.bias = Parameter(row, self.bias.requires_grad)
        if self.track_running_stats:
            self.running_mean, self.running_var = row.detach(), row.detach()

    def _materialize(self, input, axis):
        if self._first_call():
            self.num_features = input.size(axis)
            like = self.weight if self.affine else self.running_mean
            if like is not None:
                self._replace_rows(like.new_empty(self.num_features))

class _LazyBatchNorm(_LazyNormBase, _BatchNorm):
    def forward(self, input):
        self._materialize(input, 1)
        return _BatchNorm.forward(self, input)

class LazyBatchNorm1d(_LazyBatchNorm):
    def _check_input_dim(self, input):
        require_rank(input, 2, 3)

class LazyBatchNorm2d(_LazyBatchNorm):
    def _check_input_dim(self, input):
        require_rank(input, 4)

class LazyBatchNorm3d(_LazyBatchNorm):
    def _check_input_dim(self, input):
        require_rank(input, 5)
