from torch.nn import Parameter

class LazyModuleMixin:
    """A lazy layer takes its missing sizes from its first input."""

    _waiting = True

    def _first_call(self):
        waiting = self._waiting
        self._waiting = False
        return waiting

    def _sized(self, parameter, *shape):
        return Parameter(parameter.new_empty(shape), parameter.requires_grad)

    def has_uninitialized_params(self):
        return self._waiting
