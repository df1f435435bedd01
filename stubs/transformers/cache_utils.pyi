"""A cache in its first pass. Once a layer comes back to it, its lengths are unknown."""

from torch._shapesafe import Unlisted, some_count

class Cache(Unlisted):
    def __init__(self, *args, config=None, **kwargs):
        self._filled = Unlisted() if args or kwargs else {}

class DynamicCache(Cache):
    def get_seq_length(self, layer_idx=0, *args, **kwargs):
        return some_count() if self._filled else 0

    def get_mask_sizes(self, length, layer_idx=0):
        return self.get_seq_length() + length, 0

    def update(self, keys, values, layer_idx, *args, **kwargs):
        is_first = layer_idx not in self._filled
        self._filled[layer_idx] = True
        return (keys, values) if is_first else Unlisted()

class EncoderDecoderCache(Cache):
    def __init__(self, self_attention_cache, cross_attention_cache=None):
        self.self_attention_cache = self_attention_cache
        self.cross_attention_cache = cross_attention_cache
        self.is_updated = {}

    def get_seq_length(self, *args, **kwargs):
        return self.self_attention_cache.get_seq_length()
