import pytest

from tests.trainers.support import float64


@pytest.fixture
def in_float64():
    with float64():
        yield
