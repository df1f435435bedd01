from torch._shapesafe import Unlisted

def capture_outputs(method=None, **options):
    """What hooks would collect is unknown."""
    if method is None:
        return capture_outputs

    def wrapper(self, *args, **kwargs):
        wants_fields = kwargs.pop("return_dict", self.config.return_dict) is not False
        output = method(self, *args, **kwargs)
        for name in ("hidden_states", "attentions", "router_logits"):
            if kwargs.get(f"output_{name}", getattr(self.config, f"output_{name}", False)):
                setattr(output, name, Unlisted())
        return output if wants_fields else output.to_tuple()

    return wrapper
