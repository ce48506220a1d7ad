import gc
import importlib.util
import os
import re
from contextlib import closing
from pathlib import Path

import pytest
import torch

REAL_DATA = Path(os.environ.get("FASTLOAD_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
OPTIONAL_LIBRARIES = {"dali": "nvidia.dali", "dgl": "dgl", "triton": "triton"}

# Tests run side by side, and OpenMP's spinning threads crawl when they share a core.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Each process that a test starts would compile the package anew.
os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # Before anything imports Triton.


def is_installed(module):
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:
        return False


def pytest_addoption(parser):
    parser.addoption("--skip-missing", action="store_true", help="skip test files that import what is not installed")


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    missing = re.search(r"No module named '(?!lightning_fastload|tests)(\w+)", report.longreprtext)
    if report.failed and missing and collector.config.getoption("--skip-missing"):
        report.outcome, report.longrepr = "skipped", (str(collector.path), 0, f"{missing[1]} is not installed")
    return report


def pytest_collection_finish():
    gc.freeze()  # Or every full collection would spend half a second on the imported libraries.


def pytest_runtest_setup(item):
    for marker, module in OPTIONAL_LIBRARIES.items():
        if item.get_closest_marker(marker) and not is_installed(module):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{module} is not installed")
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    if item.get_closest_marker("real_data") and not REAL_DATA.is_dir():
        pytest.skip("FASTLOAD_TEST_DATA does not name the public data sets")


@pytest.fixture(scope="session")
def real_data():
    return REAL_DATA


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep tests away from the user's own cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FASTLOAD_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="module", autouse=True)
def small_heap():
    """Later imports and compiled kernels pile up too, until walking them takes longer than a test."""
    yield
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def restored_environment():
    """Lightning leaves its seed and rank in the environment, where the next test would find them."""
    before, generator = dict(os.environ), torch.get_rng_state()
    yield
    torch.set_rng_state(generator)
    os.environ.clear()
    os.environ.update(before)


@pytest.fixture(scope="session")
def shared_pools():
    from tests.support.shared_workers import SharedPools

    with closing(SharedPools()) as pools:
        yield pools


@pytest.fixture
def shared_workers(shared_pools):
    """For tests that need worker processes, and are not about how those start, fail or end."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("lightning_fastload.runtime.settings.WorkerPool", shared_pools.lend)
        yield
    shared_pools.tidy()


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """Three classes, with 22 training and 14 validation images."""
    from tests.support.images import write_photos

    root = tmp_path_factory.mktemp("photos")
    write_photos(root / "train", 22)
    write_photos(root / "val", 14, seed=1)
    return root
