"""What a run is asked to do."""

from dataclasses import dataclass
from typing import Final

from shapesafe.dryrun.gpus import Gpu, choose_gpu

DEFAULT_SECONDS: Final = 120.0


class RunError(ValueError):
    """The options, or the script's own arguments, are unusable."""


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    target: str
    """A script, a notebook, or with `is_module` a module's name."""
    arguments: list[str]
    is_module: bool = False
    device: str = "cuda"
    gpus: int = 1
    ranks: int | None = None
    gpu_model: str | None = None
    gpu_memory: int | str | None = None
    time: float | None = None
    scratch: str | None = None
    allow_network: bool = False

    def __post_init__(self) -> None:
        if self.device not in ("cuda", "cpu"):
            raise RunError(f"device must be 'cuda' or 'cpu', got {self.device!r}")
        if not isinstance(self.gpus, int) or not 1 <= self.gpus <= 64:
            raise RunError(f"gpus must be a whole number from 1 to 64, got {self.gpus!r}")
        if self.ranks is not None and not (type(self.ranks) is int and 1 <= self.ranks <= 65_536):
            raise RunError(f"ranks must be a whole number from 1 to 65536, got {self.ranks!r}")
        if self.time is not None and not 0 < self.time < 1e6:
            raise RunError(f"time must be between 0 and a million seconds, got {self.time!r}")
        if self.gpu is not None and self.device == "cpu":
            raise RunError("with device 'cpu' there is no GPU to give a model or a memory")

    @property
    def gpu(self) -> Gpu | None:
        """The GPU that the script must fit, if one was given."""
        if self.gpu_model is None and self.gpu_memory is None:
            return None
        try:
            return choose_gpu(self.gpu_model, self.gpu_memory)
        except ValueError as error:
            raise RunError(str(error)) from None

    @property
    def gpus_per_machine(self) -> int:
        """A job's machines have 8, unless `gpus` gives another number."""
        return min(self.ranks, 8) if self.ranks and self.gpus == 1 else self.gpus


@dataclass(frozen=True, kw_only=True)
class Job:
    """What the process that runs the script is told."""

    options: RunOptions
    folder: str
    """Temporary, for the report and the script's temporary files."""
    scratch: str
    deadline: float
    allowance: int = 20_000
    """See `Progress.allowance`."""
    records_calls: bool = False
    """Whether to record and probe the calls of the user's functions, for `annotate`."""
    uses_kernel: bool = True
    """False leaves only what Python can redirect, as on macOS and Windows."""
