"""A machine on which tensors have a type and a device but no data, and on which CUDA is present.

torch's meta kernels give the shapes. The rules that they leave out (devices, dtypes, autocast) are
here, and each distinct call is worked out once, so a repeated layer costs only a lookup.
"""
