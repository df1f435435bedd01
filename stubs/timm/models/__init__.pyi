"""The models' own Python is read. These stubs stand in for the registry and for the weights."""

from torch._shapesafe import module_with_function

def create_model(model_name, pretrained=False, pretrained_cfg=None, checkpoint_path=None, **kwargs):
    name, _, tag = model_name.partition(".")
    build = getattr(module_with_function("timm.models", name), name)
    options = {key: value for key, value in kwargs.items() if value is not None}
    for key in ("scriptable", "exportable", "no_jit"):
        options.pop(key, None)
    return build(pretrained=False, pretrained_cfg=pretrained_cfg or tag or None, **options)
