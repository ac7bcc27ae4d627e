import pytest
from hosts import HEAD, make_network
from s3_server import S3Server


@pytest.fixture(scope="session", autouse=True)
def network():
    make_network()


@pytest.fixture(scope="session")
def s3(network, tmp_path_factory):
    with S3Server(tmp_path_factory.mktemp("s3"), HEAD) as server:
        yield server
