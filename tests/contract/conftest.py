import pytest


@pytest.fixture(autouse=True)
def workers_of_their_own_only_for_teardown(request):
    if request.node.originalname != "test_teardown_leaves_nothing_behind":
        request.getfixturevalue("shared_workers")
