import pytest

from lightning_fastload.sources import listing


@pytest.fixture(autouse=True)
def cache(restored_environment, tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("FASTLOAD_CACHE_DIR", str(folder))
    return folder


@pytest.fixture
def settled(monkeypatch):
    """Trust the times of folders that were only just made."""
    monkeypatch.setattr(listing, "SETTLING_S", -60)
    monkeypatch.setattr(listing, "_UNRELIABLE_FILE_SYSTEMS", ())
