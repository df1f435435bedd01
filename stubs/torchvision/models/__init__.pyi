from torch._shapesafe import module_with_function

def get_model_builder(name):
    return getattr(module_with_function("torchvision.models", name.lower()), name.lower())

def get_model(name, **config):
    return get_model_builder(name)(**config)
