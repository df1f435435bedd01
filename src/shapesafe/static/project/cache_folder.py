"""The one folder that shapesafe writes to."""

import os
from pathlib import Path
from typing import Final

CACHE_FOLDER: Final = ".shapesafe_cache"
_MARKERS: Final = {
    ".gitignore": "*\n",
    "CACHEDIR.TAG": "Signature: 8a477f597d28d172789f06886806bc55\n",
}


def write_entry(entry: Path, text: str) -> None:
    """Replace an entry whole. Its folder is made if need be, and hidden from git and backups."""
    if not entry.parent.is_dir():
        entry.parent.mkdir(parents=True, exist_ok=True)
        for name, content in _MARKERS.items():
            entry.with_name(name).write_text(content, "ascii")
    draft = entry.with_suffix(f".{os.getpid()}")
    try:
        draft.write_text(text, "ascii")
        draft.replace(entry)
    finally:
        draft.unlink(missing_ok=True)
