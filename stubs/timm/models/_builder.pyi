from torch._shapesafe import Unlisted, in_source, module_with_function

def _registered(variant, tag):
    """The entry with this tag; or else the one that is starred, or the first that has weights."""
    table = module_with_function("timm.models", variant).default_cfgs
    names = [name for name in table if name.partition(".")[0] == variant]
    if tag:
        return table[next(name for name in names if name.strip("*") == f"{variant}.{tag}")]
    sources = ("url", "file", "hf_hub_id")
    trained = [name for name in names if any(table[name].get(key) for key in sources)]
    preferred = [name for name in trained if name == variant or name.endswith("*")]
    return table[(preferred or trained or names)[0]] if names else {}

def resolve_pretrained_cfg(variant, pretrained_cfg=None, pretrained_cfg_overlay=None):
    given = (
        pretrained_cfg if isinstance(pretrained_cfg, dict) else _registered(variant, pretrained_cfg)
    )
    config = in_source("timm.models._pretrained", "PretrainedCfg")
    return config(**{**given, **(pretrained_cfg_overlay or {})})

def build_model_with_cfg(
    model_cls,
    variant,
    pretrained,
    pretrained_cfg=None,
    pretrained_cfg_overlay=None,
    model_cfg=None,
    feature_cfg=None,
    pretrained_strict=True,
    pretrained_filter_fn=None,
    cache_dir=None,
    kwargs_filter=None,
    pretrained_model_args=None,
    **kwargs,
):
    if kwargs.pop("pruned", False) or kwargs.pop("features_only", False):
        return Unlisted()
    config = pretrained_cfg
    if config is None or isinstance(config, (str, dict)):
        config = resolve_pretrained_cfg(variant, config, pretrained_cfg_overlay)
    add_defaults = in_source("timm.models._builder", "_update_default_model_kwargs")
    add_defaults(dict(vars(config)), kwargs, kwargs_filter)
    model = model_cls(**kwargs) if model_cfg is None else model_cls(cfg=model_cfg, **kwargs)
    model.pretrained_cfg = model.default_cfg = dict(vars(config))
    return model
