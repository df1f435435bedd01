"""A mask changes no shape, and the models take None for one that hides nothing."""

def create_causal_mask(*args, **kwargs):
    return None

create_bidirectional_mask = create_causal_mask
create_sliding_window_causal_mask = create_causal_mask
create_bidirectional_sliding_window_mask = create_causal_mask
create_chunked_causal_mask = create_causal_mask
create_recurrent_attention_mask = create_causal_mask
