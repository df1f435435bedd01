from torch._shapesafe import Unlisted

class GenerationMixin:
    def generate(self, *args, **kwargs):
        return Unlisted()
