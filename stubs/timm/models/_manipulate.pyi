def named_apply(fn, module, name="", depth_first=True, include_root=False):
    """timm's models use this to fill their weights in."""
    return module
