from torch._shapesafe import Unlisted, in_source

def get_activation(name):
    entry = in_source("transformers.activations", "ACT2CLS")[name]
    return entry[0](**entry[1]) if isinstance(entry, tuple) else entry()

class _Activations(Unlisted):
    def __getitem__(self, name):
        return get_activation(name)

ACT2FN = _Activations()
__getattr__ = get_activation  # `gelu` and the like
