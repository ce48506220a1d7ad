import pytest


@pytest.fixture(autouse=True)
def root(restored_environment, tmp_path, monkeypatch):
    monkeypatch.setenv("FASTLOAD_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"
