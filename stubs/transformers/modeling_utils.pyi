from torch._shapesafe import Unlisted, in_source

class PreTrainedModel(in_source("transformers.modeling_utils", "PreTrainedModel")):
    def __init_subclass__(cls):
        pass

    def __init__(self, config, *args, **kwargs):
        self.config = config

    def post_init(self):
        pass

    init_weights = tie_weights = gradient_checkpointing_enable = lambda self, *args, **kwargs: None

    def loss_function(self, *args, **kwargs):
        return Unlisted()

    @classmethod
    def _from_config(cls, config, attn_implementation=None, **options):
        return Unlisted() if options or config.dtype is not None else cls(config)

    @classmethod
    def from_pretrained(cls, *args, **kwargs):
        return Unlisted()

class AttentionInterface(Unlisted):
    def get_interface(self, name, default):
        """Every implementation gives the shapes of the model's own."""
        return default

ALL_ATTENTION_FUNCTIONS = AttentionInterface()
