import pytest

from tests.editor.client import Client


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    client = Client(tmp_path_factory.mktemp("root"))
    yield client
    assert client.close() == 0


@pytest.fixture
def editor(server, tmp_path):
    """One server serves a module's tests, each in a project of its own."""
    (tmp_path / "pyproject.toml").touch()
    yield server
    for uri in server.versions:
        server.notify("textDocument/didClose", textDocument={"uri": uri})
    server.versions.clear()
