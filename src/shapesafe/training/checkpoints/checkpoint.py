"""A whole checkpoint: the model, the optimizer, the extras, and for `train` its own state."""

import copy
import os
import warnings
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import Any, Self, TypeAlias, TypeVar, overload

from torch import nn

from shapesafe.optim import OptimizerState
from shapesafe.optim.binding import parameters_of
from shapesafe.params.naming import describe, held_parameters
from shapesafe.torch_compat.sharding import is_sharded
from shapesafe.training.checkpoints import sections
from shapesafe.training.checkpoints.config import as_dataclass, plain_config
from shapesafe.training.checkpoints.errors import CheckpointError, CheckpointMismatchError
from shapesafe.training.checkpoints.file import read_file, read_manifest, write_file
from shapesafe.training.checkpoints.modules import dim_changes, module_section
from shapesafe.training.checkpoints.sections import Stateful
from shapesafe.training.checkpoints.sharded import write_sharded
from shapesafe.training.checkpoints.values import decode, encode
from shapesafe.training.distributed.world import World

T = TypeVar("T")
PathLike: TypeAlias = str | os.PathLike[str]
State: TypeAlias = OptimizerState[Any, Any]
# Checked when used: to mypy, a variable that holds a model and a scheduler is a dict of objects.
Extra: TypeAlias = Mapping[str, Any]


def save_checkpoint(
    path: PathLike,
    model: nn.Module,
    state: State | None = None,
    extra: Extra | None = None,
    trainable_only: bool = False,
    *,
    config: object = None,
) -> None:
    """Save the model's parameters and buffers, and optionally more, to one safetensors file.

    `extra` names anything else with a `state_dict`: a second optimizer, an averaged model, a
    scheduler. `trainable_only` leaves the model's frozen parameters out. `config` is a dict or a
    dataclass for `read_config`. If the save fails or is killed, an earlier file at `path` stays
    whole. For a model sharded by FSDP2, every process must call this.
    """
    checkpoint = Checkpoint.of(as_path(path), model, state, extra, trainable_only)
    checkpoint.contents["config"] = plain_config(config)
    checkpoint.write(World())


def load_checkpoint(
    path: PathLike,
    model: nn.Module,
    state: State | None = None,
    extra: Extra | None = None,
) -> None:
    """Load a checkpoint, in place and by name, into the objects given, on their own devices.

    Raises `CheckpointError`, having changed nothing, unless the file is whole and fits them all.
    """
    checkpoint = Checkpoint.read(as_path(path))
    checkpoint.load(model, state, extra)
    if changes := dim_changes(checkpoint.contents["model"], model):
        message = f"{path} fits the model's parameters, but {', and '.join(changes[:3])}."
        warnings.warn(message, stacklevel=2)


@overload
def read_config(path: PathLike) -> dict[str, Any]: ...
@overload
def read_config(path: PathLike, cls: type[T]) -> T: ...
def read_config(path: PathLike, cls: Any = None) -> Any:
    """The `config` that a checkpoint was saved with, as a dict or as the dataclass `cls`.

    It reads only the file's header, so the model can be built from it before anything is loaded.
    """
    if cls is not None and not (isinstance(cls, type) and is_dataclass(cls)):
        raise TypeError(f"cls must be a dataclass, or left out for a dict, got {describe(cls)}.")
    file = as_path(path)
    try:
        config = decode(read_manifest(file).get("config"), {})
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise CheckpointError(f"{file} is corrupt: its manifest has {error}.") from error
    if config is None:
        raise CheckpointError(f"{file} holds no config. Pass config= to train or save_checkpoint.")
    return config if cls is None else as_dataclass(cls, config)


def as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"a checkpoint's path must be a string or a Path, got {describe(path)}.")
    return Path(path).expanduser()


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    contents: dict[str, Any]
    """The manifest, with tensors in place of their names."""

    @classmethod
    def of(
        cls,
        path: Path,
        model: nn.Module,
        state: State | None = None,
        extra: Mapping[str, Stateful] | None = None,
        trainable_only: bool = False,
    ) -> Self:
        _check_arguments(model, state, extra)
        contents = {
            "model": module_section(model, trainable_only),
            "optimizer": None if state is None else sections.section_of(state),
            "extra": {name: sections.section_of(held) for name, held in (extra or {}).items()},
            "run": None,
            "config": None,
        }
        return cls(path, contents)

    @classmethod
    def read(cls, path: Path) -> Self:
        manifest, tensors = read_file(path)
        try:
            return cls(path, decode(manifest, tensors))
        except (KeyError, RuntimeError, TypeError, ValueError) as error:
            raise CheckpointError(f"{path} is corrupt: its manifest has {error}.") from error

    def write(self, world: World) -> None:
        """All processes of `world` call this, and the first one writes."""
        with world.together():
            manifest, tensors = encode(self.contents, named=self.contents["model"]["state"])
        if any(map(is_sharded, tensors.values())):
            write_sharded(self.path, manifest, tensors)
            return
        with world.together():
            if world.is_first:
                write_file(self.path, manifest, tensors)

    def check(
        self,
        model: nn.Module,
        state: State | None = None,
        extra: Mapping[str, Stateful] | None = None,
    ) -> None:
        """Raise an error that lists everything in which the objects differ from what was saved."""
        _check_arguments(model, state, extra)
        problems: list[str] = []
        for label, section, holder in self._pairs(model, state, extra):
            prefix = "" if label == "model" else f"{label}: "
            found = (
                ["not in the checkpoint"] if section is None else sections.problems(section, holder)
            )
            problems += [f"  {prefix}{problem}" for problem in found]
        if problems:
            headline = f"{self.path} does not fit, so nothing was loaded:"
            advice = "Build the model and the optimizer as they were when it was saved."
            raise CheckpointMismatchError("\n".join([headline, *problems, advice]))

    def load(
        self,
        model: nn.Module,
        state: State | None = None,
        extra: Mapping[str, Stateful] | None = None,
    ) -> None:
        self.check(model, state, extra)
        # Whatever can still refuse goes first, while only it would have to be put back.
        pairs = sorted(
            self._pairs(model, state, extra), key=lambda p: not sections.may_refuse(*p[1:])
        )
        with ExitStack() as undo:
            for label, section, holder in pairs:
                if sections.may_refuse(section, holder):
                    undo.callback(holder.load_state_dict, copy.deepcopy(holder.state_dict()))
                try:
                    sections.load(section, holder)
                except Exception as error:
                    raise CheckpointError(
                        f"{label} refused its state from {self.path}: "
                        f"{type(error).__name__}: {error}"
                    ) from error
            undo.pop_all()

    def _pairs(
        self, model: nn.Module, state: State | None, extra: Mapping[str, Stateful] | None
    ) -> list[tuple[str, Any, Stateful]]:
        """Each object with its name for messages and its section, which may be missing."""
        pairs: list[tuple[str, Any, Stateful]] = [("model", self.contents["model"], model)]
        if state is not None:
            pairs.append(("optimizer", self.contents["optimizer"], state))
        saved = self.contents["extra"]
        return pairs + [(f"extra[{k!r}]", saved.get(k), held) for k, held in (extra or {}).items()]


def _check_arguments(model: nn.Module, state: object, extra: object) -> None:
    own = {id(each.tensor) for each in held_parameters(model)}
    if state is not None and not isinstance(state, OptimizerState):
        raise TypeError(
            f"state must be an optimizer state, got {describe(state)}. Make one with "
            "init_optimizer(options, model) or adopt(torch_optimizer, model)."
        )
    if state is not None and not own.issuperset(map(id, parameters_of(state.torch_optimizer))):
        state.check(model)  # it is not for a part of the model, so it must be for the whole
    if not isinstance(extra, Mapping | None):
        raise TypeError(f"extra must be a dict, as in {{'scaler': scaler}}, got {describe(extra)}.")
    for name, holder in (extra or {}).items():
        if not (hasattr(holder, "state_dict") and hasattr(holder, "load_state_dict")):
            raise TypeError(
                f"extra[{name!r}] must have state_dict and load_state_dict methods, got "
                f"{describe(holder)}. Keep plain values in a small class that has them."
            )
