import pytest
from synthetic import make_views


@pytest.fixture
def binary():
    return make_views(80)


@pytest.fixture
def multiclass():
    return make_views(120, n_classes=4)
