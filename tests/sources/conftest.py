import logging
import os
import threading

import pytest

from lightning_fastload.sources import listing, remote
from tests.sources.s3_server import Server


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


@pytest.fixture(scope="module")
def server():
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("AWS_", "FSSPEC_S3")) or name.lower().endswith("_proxy"):
                patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_CONFIG_FILE", os.devnull)
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        server = Server()
        patch.setenv("AWS_ENDPOINT_URL", server.url)
        thread = threading.Thread(target=server.http.serve_forever, args=[0.05])
        thread.start()
        yield server
        server.http.shutdown()
        thread.join()


@pytest.fixture
def s3(server, monkeypatch):
    import fsspec

    options = {"key": "testing", "secret": "testing", "endpoint_url": server.url}
    monkeypatch.setitem(fsspec.config.conf, "s3", options)
    monkeypatch.setattr(remote, "FIRST_PAUSE_S", 0.001)
    server.fault, server.bucket = lambda request: None, next(server.buckets)
    server.client.create_bucket(Bucket=server.bucket)
    return server
