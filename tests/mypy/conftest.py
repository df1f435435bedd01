import shutil

import pytest

from tests.mypy.runs import CONFIG, PARALLEL, mypy
from tests.static.project.sample import BROKEN, write


@pytest.fixture(scope="session")
def standard_library_cache(tmp_path_factory):
    """Also the one run in which parallel workers start with no cache to load."""
    folder = tmp_path_factory.mktemp("mypy")
    write(folder, {"mypy.ini": CONFIG, "first.py": BROKEN})
    assert mypy(folder, "first.py", *PARALLEL) == (1, ["first.py:6:12 error shape"])
    return folder / ".mypy_cache"


@pytest.fixture
def folder(tmp_path, standard_library_cache):
    shutil.copytree(standard_library_cache, tmp_path / ".mypy_cache")
    write(tmp_path, {"mypy.ini": CONFIG})
    return tmp_path
