from transformers.integrations import (
    use_kernel_forward_from_hub as use_kernel_forward_from_hub,
    use_kernel_func_from_hub as use_kernel_func_from_hub,
    use_kernelized_func as use_kernelized_func,
)
