"""`pytest --shapesafe-packages=my_project`. Without the option it imports nothing heavy."""

import sys

import pytest

from shapesafe.runtime.import_hook import install_import_hook


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("shapesafe").addoption(
        "--shapesafe-packages",
        default="",
        metavar="NAMES",
        help="check the annotations of these comma-separated packages at run time",
    )


@pytest.hookimpl(tryfirst=True)  # a conftest.py often imports the package
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    option: str = early_config.known_args_namespace.shapesafe_packages
    names = [name.strip() for name in option.split(",") if name.strip()]
    if imported := [name for name in names if name in sys.modules]:
        raise pytest.UsageError(
            f"--shapesafe-packages: {', '.join(imported)} was imported before pytest could check "
            "it, perhaps by a plugin. Name its subpackages, or call install_import_hook in it."
        )
    if names:
        try:
            early_config.add_cleanup(install_import_hook(names).uninstall)
        except ValueError as error:
            raise pytest.UsageError(f"--shapesafe-packages: {error}") from None
