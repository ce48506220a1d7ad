import gc

import pytest


@pytest.fixture(autouse=True)
def no_collector_pauses():
    """A full collection takes longer than most delays that these tests inject."""
    gc.disable()
    yield
    gc.enable()
