from transformers.utils.generic import auto_docstring

dynamic_rope_update = auto_docstring
