from tests.static.project.conftest import project

__all__ = ["project"]
