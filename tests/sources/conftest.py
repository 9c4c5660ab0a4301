import pytest

from tests.support.source_suite import running_agent


@pytest.fixture(scope="class")
def running(subject, tmp_path_factory):
    with running_agent(tmp_path_factory.mktemp(subject.type), subject) as running:
        yield running
