import logging
import os
import socket
import threading

import pytest

from lightning_fastload.sources import listing
from lightning_fastload.sources.storage import remote
from tests.sources.s3_server import Server
from tests.sources.web_server import WebServer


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
    """The environment, which workers inherit, holds dummy credentials and knows of no other server."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("AWS_", "FSSPEC_S3")) or name.lower().endswith("_proxy"):
                patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
            patch.setenv(name, os.devnull)
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            patch.setenv(name, "testing")
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        server = Server()
        # A worker that lost our settings would then fail here, and not turn to Amazon.
        patch.setenv("AWS_ENDPOINT_URL", server.url)
        strays = confine_sockets(patch, server.http.server_address)
        thread = threading.Thread(target=server.http.serve_forever, args=[0.05])
        thread.start()
        yield server
        server.http.shutdown()
        thread.join()
        server.http.server_close()
        assert not strays


def confine_sockets(patch, allowed):
    """Refuse to look up or connect to anything but `allowed`. Returns the list of what was refused."""
    strays, connect, look_up = [], socket.socket.connect, socket.getaddrinfo

    def checked(address):
        if address != allowed:
            strays.append(address)
            raise ConnectionRefusedError(f"Tests talk only to their own server, not to {address}.")
        return address

    patch.setattr(socket.socket, "connect", lambda self, address: connect(self, checked(address)))
    patch.setattr(socket, "getaddrinfo", lambda host, port, *a, **k: look_up(*checked((host, port)), *a, **k))
    return strays


@pytest.fixture
def s3(server, monkeypatch):
    import fsspec

    options = {"key": "testing", "secret": "testing", "endpoint_url": server.url}
    monkeypatch.setitem(fsspec.config.conf, "s3", options)
    monkeypatch.setattr(remote, "FIRST_PAUSE_S", 0.001)
    server.fault, server.bucket = lambda request: None, next(server.buckets)
    server.client.create_bucket(Bucket=server.bucket)
    return server


@pytest.fixture
def web(monkeypatch):
    """Also the Hub and GCS, as far as this process can tell. It can reach nothing else."""
    import fsspec
    from huggingface_hub import constants

    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    server = WebServer()
    monkeypatch.setattr(remote, "FIRST_PAUSE_S", 0.001)
    monkeypatch.setitem(fsspec.config.conf, "hf", {"endpoint": server.url, "token": False})
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, server.url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)
    strays = confine_sockets(monkeypatch, server.server_address)
    thread = threading.Thread(target=server.serve_forever, args=[0.01])
    thread.start()
    yield server
    server.closing.set()
    server.shutdown()
    thread.join()
    server.server_close()
    assert not strays


@pytest.fixture
def gcs(web, monkeypatch):
    import fsspec

    # Its default class would ask Google over gRPC, and its default credentials a metadata server.
    monkeypatch.setenv("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")
    from gcsfs.core import GCSFileSystem

    fsspec.register_implementation("gs", GCSFileSystem, clobber=True)
    for protocol in ("gs", "gcs"):
        monkeypatch.setitem(fsspec.config.conf, protocol, {"token": "anon", "endpoint_url": web.url, "project": "p"})
    return web


@pytest.fixture
def datasets(monkeypatch, tmp_path_factory):
    """The library, kept off the network and out of the user's home."""
    import datasets

    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path_factory.mktemp("datasets"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)
    datasets.disable_progress_bars()
    strays = confine_sockets(monkeypatch, None)
    yield datasets
    assert not strays
