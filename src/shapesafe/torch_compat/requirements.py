"""The private parts of torch that a dry run cannot do without.

They are looked up first, as an `AttributeError` within a run would be taken for the user's.
"""

from shapesafe.torch_compat.probes import require

EVERY_DRY_RUN = """
    _C.DisableTorchFunction _C.TensorBase._make_wrapper_subclass _C.DispatchKey.AutocastIPU
    _C._DisableTorchDispatch _C._IncludeDispatchKeyGuard _C._PreserveDispatchKeyGuard
    _C._SetExcludeDispatchKeyGuard _C._autograd._get_sequence_nr _C._disabled_torch_function_impl
    _C._dispatch_get_registrations_for_dispatch_key _C._dispatch_has_kernel_for_dispatch_key
    _C._functorch.is_functorch_wrapped_tensor _C._len_torch_dispatch_stack _C._nn._parse_to
    _C._pop_torch_dispatch_stack _C._push_on_torch_dispatch_stack
    _C._set_meta_in_tls_dispatch_include _GLOBAL_DEVICE_CONTEXT _has_compatible_shallow_copy_type
    _ops.OpOverload autograd._engine_run_backward cuda._lazy_init nn.Module._apply
    cuda.amp.common.amp_definitely_not_available serialization._legacy_load serialization._load
    utils._device._device_constructors utils._python_dispatch.TorchDispatchMode
    utils.checkpoint._infer_device_type
    utils.data.dataloader._MultiProcessingDataLoaderIter._next_data
"""
SCRIPTS = """
    _C.DisableTorchFunctionSubclass _C._dispatch_tls_set_dispatch_key_excluded
    _C._dispatch_tls_set_dispatch_key_included _C._swap_tensor_impl
    utils.data._utils.worker.WorkerInfo utils.data.DataLoader._auto_collation
    utils.data.DataLoader._index_sampler utils.data.dataloader._DatasetKind.create_fetcher
"""


def require_all(paths: str, feature: str) -> None:
    for path in paths.split():
        require(f"torch.{path}", feature)
