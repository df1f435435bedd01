from transformers.utils import (
    is_torchdynamo_compiling as is_torchdynamo_compiling,
    is_tracing as is_tracing,
    torch_compilable_check as torch_compilable_check,
)
