"""The failures that the dry run's own limits may have caused."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from pathlib import PurePath
from subprocess import CalledProcessError
from typing import Final

from torch.jit import ScriptModule

from shapesafe.dryrun import script
from shapesafe.dryrun.diagnosis import frames_of
from shapesafe.dryrun.fake.errors import Refusal, causes_of
from shapesafe.dryrun.script import sandbox
from shapesafe.dryrun.script.data.workers import is_second_reading
from shapesafe.dryrun.script.sandbox.files import Files
from shapesafe.dryrun.script.sandbox.network import Network
from shapesafe.dryrun.script.sandbox.overlay import is_missing_folder
from shapesafe.dryrun.script.uncertainty import MADE_UP
from shapesafe.dryrun.sites import Owner, is_ours, owner_of

_ABOUT_SHARDS: Final = re.compile(
    r"mixed torch.Tensor and DTensor|same reduction dim|broadcast a dimension|invalid for input"
    r"|Mesh should not be bigger"
)
_NOT_FOUND: Final = re.compile(
    r"no such file|not found|not exist|(cannot|can't|could not|unable to|failed to) (open|read)"
    r"|error opening",
    re.IGNORECASE,
)
_FOLDER_MAKERS: Final = frozenset({"mkdir", "makedirs", "system", "save_pretrained"})
_LONGEST_PATH: Final = 1024
_COMPILERS: Final = (
    "torch._dynamo",
    "torch._inductor",
    "torch._export",
    "torch.export",
    "torch.fx",
    "torch.jit",
    "onnx",
)
_HUB_CLIENTS: Final = ("huggingface_hub", "transformers", "timm", "peft", "diffusers", "datasets")


@dataclass(frozen=True)
class Limits:
    """What the dry run has kept the script from doing."""

    refuses_writes: bool
    network: Network
    files: Files
    has_lost_files: bool
    """Whether a child process may have failed to make a file."""
    lacks_ranks: bool
    never_called: set[str]
    """The functions on the sides of branches that only the real run may take."""
    has_skipped: bool
    has_skipped_magic: bool

    def met_by(self, error: BaseException) -> str | None:
        """Return the limit that may have caused the error, if any."""
        causes = list(causes_of(error))
        text = " ".join(map(str, causes))
        is_missing = any(isinstance(c, FileNotFoundError) for c in causes)
        is_external = any(isinstance(cause, OSError) for cause in causes)
        refused, missing = self.network.refused, self.network.missing
        is_hubs = raiser_of(error).partition(".")[0] in _HUB_CLIENTS
        if is_hubs and missing and (is_external or "offline" in text.lower()):
            needed = [name for name in missing if "adapter_" not in name]
            files = ", ".join(list(dict.fromkeys(needed or missing))[-2:])
            return f"the local cache lacks {files} (see --allow-network)"
        if is_hubs and "offline" in text.lower():
            return "the dry run does not connect to the hub (see --allow-network)"
        if refused and (is_external or "download" in text.lower()) and not is_missing_folder(error):
            return f"the dry run did not connect to {refused[-1]} (see --allow-network)"
        if self.refuses_writes and "permission denied" in text.lower() and not _is_overlays(error):
            return "the dry run lets no native code or child process write a file"
        may_not_find = _NOT_FOUND.search(text) or isinstance(error, CalledProcessError)
        if may_not_find and any(map(self.files.is_hidden_from_native_code, _paths(error))):
            return "native code does not see the files that the dry run has redirected"
        if isinstance(error, EOFError) and "reading a line" in text:
            return "the dry run's standard input is empty"
        if self.has_lost_files and is_external:
            return "a child process could not write its files"
        is_unset = isinstance(error, NameError | ImportError | KeyError | OSError)
        if (self.has_skipped_magic and is_unset) or "_Shell" in text:
            return "a notebook's magics and ! lines do nothing in a dry run"
        if is_missing and self.lacks_ranks and re.search(r"\d", str(error).partition(": ")[2]):
            return "a rank that did not run may have been the one to write the file"
        makers = _FOLDER_MAKERS if is_missing_folder(error) else self.never_called
        if is_missing and self.never_called & makers:
            return "a branch that only the real run may take may be the one to write the file"
        is_numbered = isinstance(error, FileNotFoundError) and self.files.template_for(
            error.filename
        )
        if self.has_skipped and (is_numbered or self.files.overlay.may_be_one_of_many(error)):
            return "a skipped iteration may have been the one to write the file"
        if isinstance(error, AttributeError) and _is_stand_in(error.obj):
            return "the dry run's stand-in for it has no such attribute"
        if _is_within_distributed(error) and not _ABOUT_SHARDS.search(text):
            return "the dry run may not follow this part of torch.distributed"
        if is_second_reading(error):
            return "the dataset may have changed this sample, which a real worker would not keep"
        if any(isinstance(f.f_locals.get("self"), ScriptModule) for f, _ in frames_of(error)):
            return "the dry run does not follow TorchScript that comes from a file"
        if raiser_of(error).startswith(_COMPILERS):
            return "the dry run compiles and traces nothing"
        if "MadeUp_" in text or "FakeTensor" in text:
            return MADE_UP
        return None


def raiser_of(error: BaseException) -> str:
    """Return the name of the innermost module in its traceback, apart from ours."""
    frames = (frame for frame, site in frames_of(error) if not is_ours(site.file))
    return next((str(frame.f_globals.get("__name__")) for frame in frames), "")


def _is_overlays(error: BaseException) -> bool:
    """Whether one of Python's own file functions raised it, which see all that the script wrote."""
    return str(frames_of(error)[0][0].f_globals.get("__name__")).startswith(sandbox.__name__)


def _paths(error: BaseException) -> Iterator[str]:
    """Yield what may be the path that native code was given, if Python's own functions were not."""
    frames = frames_of(error)
    if _is_overlays(error):
        return
    frame, site = next((pair for pair in frames if not is_ours(pair[1].file)), frames[0])
    named = [getattr(error, "filename", None), *re.split(r"[\s'\"`:<>,\[\]]+", str(error))]
    variables = [frame.f_locals.get(name) for name in site.code.co_varnames + site.code.co_names]
    for value in *named, *variables, *site.code.co_consts:
        if isinstance(value, str | PurePath) and len(path := str(value)) < _LONGEST_PATH:
            yield path


def _is_stand_in(value: object) -> bool:
    return type(value).__module__.startswith(script.__name__)


def _is_within_distributed(error: BaseException) -> bool:
    """Whether torch's own code raised it, on a call that came through `torch.distributed`."""
    if isinstance(error, Refusal | OSError) or not raiser_of(error).startswith("torch"):
        return False
    inner = takewhile(lambda pair: owner_of(pair[1].file) is Owner.FRAMEWORK, frames_of(error))
    return any(str(f.f_globals.get("__name__")).startswith("torch.distributed") for f, _ in inner)
