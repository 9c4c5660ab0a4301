import pytest

from tests.support.grpc_kafka import GrpcKafka


@pytest.fixture
def grpc_kafka(tmp_path):
    driver = GrpcKafka(tmp_path)
    yield driver
    driver.kill()
