from torch.nn import Module, ModuleDict, Parameter
from torch.nn.utils import _computed, _norms

def _originals(module, name):
    """Where torch keeps the parameters from which a tensor is computed."""
    if not hasattr(module, "parametrizations"):
        module.parametrizations = ModuleDict()
    module.parametrizations[name] = Module()
    return module.parametrizations[name]

def weight_norm(module, name="weight", dim=0):
    weight, originals = _computed(module, name), _originals(module, name)
    originals.original0 = _norms(weight, dim)
    originals.original1 = Parameter(weight)
    return module

def spectral_norm(module, name="weight", n_power_iterations=1, eps=1e-12, dim=None):
    _originals(module, name).original = _computed(module, name)
    return module

def orthogonal(module, name="weight", orthogonal_map=None, *, use_trivialization=True):
    _originals(module, name).original = _computed(module, name)
    return module
