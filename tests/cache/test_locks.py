import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from filelock import FileLock, Timeout

from lightning_fastload.cache import locks


@pytest.fixture(params=[True, False], ids=["flock", "portable"])
def path(request, tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "HAS_FLOCK", request.param)
    return tmp_path / "lock"


def test_it_excludes_and_is_excluded_by_the_lock_of_release_0_1_0(path):
    with locks.locked(path), pytest.raises(Timeout):
        FileLock(path).acquire(0)
    with FileLock(path), pytest.raises(TimeoutError), locks.locked(path, 0.01):
        pass


def test_one_holder_at_a_time_although_the_lock_file_is_cleared_away(tmp_path):
    path, inside, done = tmp_path / "lock", [], threading.Event()

    def crowd(_):
        with locks.locked(path):
            inside.append(None)
            time.sleep(0.0005)
            count = len(inside)
            inside.pop()
        return count

    def clear():
        while not done.is_set():
            locks.remove_if_unused([path])

    with ThreadPoolExecutor(4) as pool:
        pool.submit(clear)
        try:
            assert set(pool.map(crowd, range(300))) == {1}
        finally:
            done.set()


def test_files_go_together_or_not_at_all(tmp_path):
    paths = [tmp_path / name for name in "ab"]
    paths[0].touch()
    with locks.locked(paths[1]):
        assert (locks.remove_if_unused(paths), paths[0].exists()) == (False, True)
    assert (locks.remove_if_unused([*paths, tmp_path / "gone"]), list(tmp_path.iterdir())) == (True, [])
