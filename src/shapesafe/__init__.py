"""Find shape, dtype and device mistakes in PyTorch code before training starts."""

from typing import TYPE_CHECKING

__version__ = "0.1.0"

# Loaded on first use, so that the static checker starts without torch.
_HOMES = {
    "dryrun": "PreflightError Report preflight",
    "dryrun.script.launch": "dry_run",
    "dryrun.script.report": "RunReport",
    "optim": """
        LBFGS SGD Adagrad Adam AdamW Adopted Group OptimizerState RMSprop adopt apply_gradients
        init_optimizer run_step
    """,
    "params": """
        Dependent Gradients ParameterMismatchError Parameters Signature call_with
        flatten_parameters grad hessian jacfwd jacrev jvp replace_parameters to_dependent
        to_parameter update_parameters value_and_grad vjp
    """,
    "runtime.decorator": "checked",
    "runtime.errors": "AnnotationWarning TensorTypeError",
    "runtime.examples": "example",
    "runtime.import_hook": "install_import_hook",
    "runtime.values": "check set_dims",
    "runtime.dtype_classes": """
        BFloat16 Bool Complex Complex64 Complex128 Float Float8e4m3b11fnuz Float8e4m3fn
        Float8e4m3fnuz Float8e5m2 Float8e5m2fnuz Float16 Float32 Float64 Inexact Int Int2 Int4
        Int8 Int16 Int32 Int64 Integer Key Num Real Shaped UInt UInt2 UInt4 UInt8 UInt16 UInt32
        UInt64
    """,
    "spec.errors": "AnnotationError UnsupportedTorchError",
    "spec.findings": "Finding",
    "spec.markers": "CPU CUDA Device DeviceVar Dim DTypeVar Grad Layout NoGrad",
    "training": """
        Callback CheckpointError Constraint EarlyStopping NonFiniteLossError Run load_checkpoint
        max_norm penalize read_config save_checkpoint split_data train
    """,
}

if TYPE_CHECKING:
    from shapesafe import schedules as schedules
    from shapesafe.dryrun import (
        PreflightError as PreflightError,
        Report as Report,
        preflight as preflight,
    )
    from shapesafe.dryrun.script.launch import dry_run as dry_run
    from shapesafe.dryrun.script.report import RunReport as RunReport
    from shapesafe.optim import (
        LBFGS as LBFGS,
        SGD as SGD,
        Adagrad as Adagrad,
        Adam as Adam,
        AdamW as AdamW,
        Adopted as Adopted,
        Group as Group,
        OptimizerState as OptimizerState,
        RMSprop as RMSprop,
        adopt as adopt,
        apply_gradients as apply_gradients,
        init_optimizer as init_optimizer,
        run_step as run_step,
    )
    from shapesafe.params import (
        Dependent as Dependent,
        Gradients as Gradients,
        ParameterMismatchError as ParameterMismatchError,
        Parameters as Parameters,
        Signature as Signature,
        call_with as call_with,
        flatten_parameters as flatten_parameters,
        grad as grad,
        hessian as hessian,
        jacfwd as jacfwd,
        jacrev as jacrev,
        jvp as jvp,
        replace_parameters as replace_parameters,
        to_dependent as to_dependent,
        to_parameter as to_parameter,
        update_parameters as update_parameters,
        value_and_grad as value_and_grad,
        vjp as vjp,
    )
    from shapesafe.runtime.decorator import checked as checked
    from shapesafe.runtime.dtype_classes import (
        BFloat16 as BFloat16,
        Bool as Bool,
        Complex as Complex,
        Complex64 as Complex64,
        Complex128 as Complex128,
        Float as Float,
        Float8e4m3b11fnuz as Float8e4m3b11fnuz,
        Float8e4m3fn as Float8e4m3fn,
        Float8e4m3fnuz as Float8e4m3fnuz,
        Float8e5m2 as Float8e5m2,
        Float8e5m2fnuz as Float8e5m2fnuz,
        Float16 as Float16,
        Float32 as Float32,
        Float64 as Float64,
        Inexact as Inexact,
        Int as Int,
        Int2 as Int2,
        Int4 as Int4,
        Int8 as Int8,
        Int16 as Int16,
        Int32 as Int32,
        Int64 as Int64,
        Integer as Integer,
        Key as Key,
        Num as Num,
        Real as Real,
        Shaped as Shaped,
        UInt as UInt,
        UInt2 as UInt2,
        UInt4 as UInt4,
        UInt8 as UInt8,
        UInt16 as UInt16,
        UInt32 as UInt32,
        UInt64 as UInt64,
    )
    from shapesafe.runtime.errors import (
        AnnotationWarning as AnnotationWarning,
        TensorTypeError as TensorTypeError,
    )
    from shapesafe.runtime.examples import example as example
    from shapesafe.runtime.import_hook import install_import_hook as install_import_hook
    from shapesafe.runtime.values import check as check, set_dims as set_dims
    from shapesafe.spec.errors import (
        AnnotationError as AnnotationError,
        UnsupportedTorchError as UnsupportedTorchError,
    )
    from shapesafe.spec.findings import Finding as Finding
    from shapesafe.spec.markers import (
        CPU as CPU,
        CUDA as CUDA,
        Device as Device,
        DeviceVar as DeviceVar,
        Dim as Dim,
        DTypeVar as DTypeVar,
        Grad as Grad,
        Layout as Layout,
        NoGrad as NoGrad,
    )
    from shapesafe.training import (
        Callback as Callback,
        CheckpointError as CheckpointError,
        Constraint as Constraint,
        EarlyStopping as EarlyStopping,
        NonFiniteLossError as NonFiniteLossError,
        Run as Run,
        load_checkpoint as load_checkpoint,
        max_norm as max_norm,
        penalize as penalize,
        read_config as read_config,
        save_checkpoint as save_checkpoint,
        split_data as split_data,
        train as train,
    )
else:
    import sys

    from shapesafe.moved import MovedModules

    sys.meta_path.append(MovedModules())
    _HOME_OF = {name: home for home, names in _HOMES.items() for name in names.split()}
    __all__ = [*_HOME_OF, "schedules"]

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name == "schedules":
            return import_module("shapesafe.schedules")
        if name not in _HOME_OF:
            raise AttributeError(f"module 'shapesafe' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"shapesafe.{_HOME_OF[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return sorted([*__all__, "__version__"])
