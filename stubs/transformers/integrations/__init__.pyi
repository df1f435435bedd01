from transformers.utils.generic import auto_docstring

def use_kernel_forward_from_hub(*args, **kwargs):
    return auto_docstring

use_kernel_func_from_hub = use_kernel_forward_from_hub
use_kernel_func_from_hub_with_fallback = use_kernel_forward_from_hub
use_kernelized_func = use_kernel_forward_from_hub
use_experts_implementation = auto_docstring
