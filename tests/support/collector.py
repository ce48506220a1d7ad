"""A fixture for conftest files to import."""

import gc

import pytest


@pytest.fixture(autouse=True)
def older_objects_frozen():
    """A collection over all that the suite has imported is slow, and in a forked worker it copies every page."""
    gc.freeze()
    yield
    gc.unfreeze()
