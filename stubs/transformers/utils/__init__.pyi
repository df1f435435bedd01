from transformers.utils.generic import (
    ModelOutput as ModelOutput,
    auto_docstring as auto_docstring,
    torch_int as torch_int,
)

def torch_compilable_check(condition, *args, **kwargs):
    pass

def is_torchdynamo_compiling(*args, **kwargs):
    return False

is_tracing = is_torchdynamo_compiling
