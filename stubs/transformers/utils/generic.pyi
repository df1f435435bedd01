import torch
from torch._shapesafe import Unlisted

class ModelOutput(Unlisted):
    """Its subclasses are dataclasses, whose fields that are not None are also its items."""

    def items(self):
        return [(name, value) for name, value in vars(self).items() if value is not None]

    def to_tuple(self):
        return tuple(value for _, value in self.items())

    def __getitem__(self, key):
        if isinstance(key, str):
            return getattr(self, key)
        found = []
        for value in vars(self).values():  # those after the item may or may not be None
            if value is not None:
                found.append(value)
                if key == len(found) - 1:
                    return value
        return tuple(found)[key]

    def __setitem__(self, key, value):
        setattr(self, key, value)

def auto_docstring(target=None, **options):
    return auto_docstring if target is None else target

def torch_int(x):
    return int(x)

maybe_autocast = torch.autocast

def merge_with_config_defaults(method):
    def wrapper(self, *args, **kwargs):
        for name in ("vision_feature_layer", "vision_feature_select_strategy"):
            if kwargs.get(name) is None and getattr(self.config, name, None) is not None:
                kwargs[name] = getattr(self.config, name)
        # A new cache changes no shape, so it is left out and unknown.
        wants_cache = kwargs.pop("use_cache", None) is not False
        output = method(self, *args, **kwargs)
        for name in ("cache", "past_key_values") if wants_cache else ():
            if isinstance(output, ModelOutput) and name in vars(output):
                setattr(output, name, Unlisted())
        return output

    return wrapper
