import pytest

from tests.runtime.serving.servers import serving


@pytest.fixture(scope="module")
def model(exported):
    return exported("class-wise")[1]


@pytest.fixture(scope="module")
def server(model):
    with serving(model) as running:
        yield running
