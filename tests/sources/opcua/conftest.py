import pytest

from tests.support.opcua_servers import PythonServer


@pytest.fixture(scope="session")
def plant(tmp_path_factory):
    with PythonServer.secured(tmp_path_factory.mktemp("server")) as server:
        yield server
