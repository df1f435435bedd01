"""Stand-ins for what would ask the terminal or the GPU's driver, which a dry run has not."""

import os
import re
import shutil
from pathlib import Path
from typing import Final

STOOD_IN: Final = "a dry run has no terminal and no real GPU to ask"
_TERMINAL: Final = os.terminal_size((80, 24))
_STTY: Final = f'[ "$1" != size ] || echo {_TERMINAL.lines} {_TERMINAL.columns}'
_NVIDIA_SMI: Final = """for word; do
  case $word in --query-gpu=*) echo "$word" | sed 's/[^,]*/0/g; s/,/, /g'; exit;; esac
done
echo 'NVIDIA-SMI: a dry run has no real GPU'"""


def stand_in_for_programs(folder: Path, has_gpu: bool) -> None:
    """Lasts as long as the process."""
    scripts = {"stty": _STTY}
    if has_gpu and not shutil.which("nvidia-smi"):
        scripts["nvidia-smi"] = _NVIDIA_SMI
    folder.mkdir()
    for name, text in scripts.items():
        (folder / name).write_text(f"#!/bin/sh\n{text}\n", encoding="utf-8")
        (folder / name).chmod(0o755)
    os.environ["PATH"] = os.pathsep.join([str(folder), os.environ.get("PATH", os.defpath)])
    vars(os).update(get_terminal_size=lambda *_: _TERMINAL)


def is_stood_in(command: object) -> bool:
    return re.search(r"\b(stty|nvidia-smi)\b", str(command)) is not None
