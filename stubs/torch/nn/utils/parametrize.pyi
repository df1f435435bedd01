from torch._shapesafe import Unlisted, recomputed

def register_parametrization(module, tensor_name, parametrization, *, unsafe=False):
    """Unless it is `unsafe`, torch holds a parametrization to the tensor's shape and dtype."""
    weight = getattr(module, tensor_name)
    delattr(module, tensor_name)
    module.register_buffer(tensor_name, Unlisted() if unsafe else recomputed(weight), False)
    module.parametrizations = Unlisted()
    return module
