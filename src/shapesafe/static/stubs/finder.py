"""Where the stub of a module is."""

from collections.abc import Iterable
from pathlib import Path
from typing import Final

_PACKAGE = Path(__file__).resolve().parents[2]
# A wheel holds the stubs inside the package; a checkout keeps them at its top.
BUILT_IN: Final = next(
    (folder for folder in (_PACKAGE / "stubs",) if folder.is_dir()), _PACKAGE.parents[1] / "stubs"
)


class StubFinder:
    """Looks in the user's stub folders and files, in their order, and then among our own."""

    def __init__(self, user_paths: Iterable[Path] = ()) -> None:
        self._roots = [*user_paths, BUILT_IN]
        self._found: dict[str, tuple[Path, ...]] = {}

    def find(self, module: str) -> Path | None:
        """The first stub of a dotted module name."""
        return next(iter(self.find_all(module)), None)

    def find_all(self, module: str) -> tuple[Path, ...]:
        """All the module's stubs. A name is taken from the first one that has it."""
        if module not in self._found:
            candidates = (path for root in self._roots for path in _candidates(root, module))
            self._found[module] = tuple(path for path in candidates if path.is_file())
        return self._found[module]


def _candidates(root: Path, module: str) -> list[Path]:
    if root.suffix == ".pyi":
        return [root] if root.stem == module else []
    place = root.joinpath(*module.split("."))
    return [place / "__init__.pyi", place.with_name(f"{place.name}.pyi")]
