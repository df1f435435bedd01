from torch._shapesafe import Unlisted, declared_fields, default_of_field, in_source

def _alias(name):
    return property(
        lambda self: getattr(self, name), lambda self, value: setattr(self, name, value)
    )

class _Base(in_source("transformers.configuration_utils", "PreTrainedConfig")):
    def __init_subclass__(cls):
        pass

class PreTrainedConfig(_Base):
    sub_configs_defaults = dict.fromkeys(())
    __getattribute__ = None  # `attribute_map` becomes properties instead
    _attn_implementation = _attn_implementation_internal = _experts_implementation = "eager"
    output_attentions = False
    num_labels = 2

    def __init__(self, **kwargs):
        for alias, name in self.attribute_map.items():
            setattr(type(self), alias, _alias(name))
        for name in declared_fields(type(self)):
            setattr(self, name, default_of_field(getattr(self, name)))
        for name, value in kwargs.items():
            if hasattr(self, name):
                setattr(self, name, value)
        self.__post_init__(**{k: v for k, v in kwargs.items() if not hasattr(self, k)})

    def __post_init__(self, **kwargs):
        for name, spec in self.sub_configs_defaults.items():
            given, kind = getattr(self, name), getattr(spec, "config_class", spec)
            if isinstance(given, dict):
                setattr(self, name, kind(**given))
            elif given is None and not getattr(spec, "optional", False):
                setattr(self, name, kind(**getattr(spec, "init_kwargs", {})))
        if self.id2label is not None:
            self.num_labels = len(self.id2label)
        if hasattr(self, "rope_parameters"):
            kwargs = self.convert_rope_params_to_dict(**kwargs)
        for name, value in kwargs.items():
            setattr(self, name, value)

    @classmethod
    def from_pretrained(cls, *args, **kwargs):
        return Unlisted()

    from_dict = from_json_file = from_pretrained
