"""`pytest --shapesafe-packages=my_project`. Without the option it imports nothing heavy."""

import sys
import warnings
from importlib.util import find_spec
from itertools import accumulate

import pytest

from shapesafe.runtime.import_hook import install_import_hook, rewritten_by_others


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("shapesafe").addoption(
        "--shapesafe-packages",
        default="",
        metavar="NAMES",
        help="check the annotations of these comma-separated packages at run time",
    )
    parser.getgroup("shapesafe").addoption(
        "--shapesafe-tensors-only",
        action="store_true",
        help="leave the annotations of those packages that are not about tensors unchecked",
    )


@pytest.hookimpl(tryfirst=True)  # a conftest.py often imports the package
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    names = _packages(early_config.known_args_namespace.shapesafe_packages)
    if imported := [name for name in names if name in sys.modules]:
        raise pytest.UsageError(
            f"--shapesafe-packages: {', '.join(imported)} was imported before pytest could check "
            "it, perhaps by a plugin. Name its subpackages, or call install_import_hook in it."
        )
    if names:
        try:
            tensors_only = early_config.known_args_namespace.shapesafe_tensors_only
            hook = install_import_hook(names, tensors_only=tensors_only)
            early_config.add_cleanup(hook.uninstall)
        except ValueError as error:
            raise pytest.UsageError(f"--shapesafe-packages: {error}") from None


def pytest_collection_finish(session: pytest.Session) -> None:
    """Tests that pass unchecked look like tests that pass. By now the import path is complete."""
    for name in _packages(session.config.option.shapesafe_packages):
        if lost := rewritten_by_others(name):
            problem = f"another import hook, such as jaxtyping's, loaded {lost[0]}. Remove it"
        elif _is_missing(name):
            problem = "there is no such package. Give its name as you would to `import`"
        else:
            continue
        message = f"--shapesafe-packages: {name} goes unchecked: {problem}."
        warnings.warn(pytest.PytestConfigWarning(message), stacklevel=1)


def _packages(option: str) -> list[str]:
    return [name.strip() for name in option.split(",") if name.strip()]


def _is_missing(name: str) -> bool:
    """As far as can be told without importing anything."""
    for prefix in accumulate(name.split("."), "{}.{}".format):
        if prefix not in sys.modules:
            try:
                return find_spec(prefix) is None
            except ImportError:  # its parent is no package
                return True
    return False
