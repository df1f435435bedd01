from torch import Tensor
from torch._shapesafe import note_clipping, recomputed
from torch.nn import Parameter

from shapesafe import Float, NoGrad

def clip_grad_norm_(parameters, max_norm, norm_type=2.0, error_if_nonfinite=False, foreach=None):
    note_clipping(max_norm)
    return get_total_norm(())

def get_total_norm(
    tensors, norm_type=2.0, error_if_nonfinite=False, foreach=None
) -> Float[Tensor, "", NoGrad]: ...
def clip_grad_value_(parameters, clip_value, foreach=None):
    note_clipping(clip_value)

def clip_grads_with_norm_(parameters, max_norm, total_norm, foreach=None) -> None: ...
def parameters_to_vector(parameters) -> Float[Tensor, "_"]: ...
def vector_to_parameters(vec, parameters):
    for parameter in parameters:
        parameter.data = vec.new_empty(parameter.shape)

def skip_init(module_cls, *args, **kwargs):
    return module_cls(*args, **kwargs)

def _computed(module, name):
    """Take a parameter out. What is computed in its place follows the module like a buffer."""
    weight = getattr(module, name)
    delattr(module, name)
    module.register_buffer(name, recomputed(weight), persistent=False)
    return weight

def _norms(weight, dim):
    if dim is None or dim == -1:
        return Parameter(weight.new_empty(()))
    kept = dim % weight.dim()
    return Parameter(weight.new_empty([n if i == kept else 1 for i, n in enumerate(weight.shape)]))

def weight_norm(module, name="weight", dim=0):
    weight = _computed(module, name)
    module.register_parameter(f"{name}_g", _norms(weight, dim))
    module.register_parameter(f"{name}_v", Parameter(weight))
    return module

def remove_weight_norm(module, name="weight"):
    weight = getattr(module, f"{name}_v")
    for suffix in ("", "_g", "_v"):
        delattr(module, name + suffix)
    module.register_parameter(name, Parameter(weight))
    return module

def spectral_norm(module, name="weight", n_power_iterations=1, eps=1e-12, dim=None):
    weight = _computed(module, name)
    if dim is None:
        dim = 1 if getattr(module, "transposed", False) else 0
    module.register_parameter(f"{name}_orig", weight)
    module.register_buffer(f"{name}_u", weight.new_empty(weight.size(dim)))
    module.register_buffer(f"{name}_v", weight.new_empty(weight.numel() // weight.size(dim)))
    return module
