from pathlib import Path

import pytest

from tests.static.harness import mismatches

PROGRAMS = sorted(Path(__file__).with_name("programs").glob("*.py"))


@pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: path.stem)
def test_the_checker_finds_what_the_comments_say(path):
    assert mismatches(path) == []
