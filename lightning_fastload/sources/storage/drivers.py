"""One request at a time to each kind of object storage. Drivers neither retry nor wait forever."""

import os
import threading
from datetime import datetime
from types import MethodType
from typing import Any, NamedTuple

from lightning_fastload.sources.storage.base import CONCURRENT_READS, UNKNOWN, Stat, stamp_of

STALL_S = 20.0
"""A request fails when nothing has arrived for so long."""

# In order of trust. A listing and a request for one object agree on the first that a driver has.
_VERSION_KEYS = ("ETag", "etag", "generation", "md5Hash", "sha256", "blob_id", "LastModified", "Last-Modified", "mtime")
_SLOWEST_BYTES_PER_S = 100_000
_connecting = threading.Lock()

Details = dict[str, Any]
"""What fsspec says about a path."""


class Reply(NamedTuple):
    data: bytes
    version: str | None = None
    """Of the object that the bytes came from, if the reply tells."""
    whole: int | None = None
    """That object's size."""


def whole_size(content_range: str | None, otherwise: int | None) -> int | None:
    size = (content_range or "").rpartition("/")[2]
    return int(size) if size.isdigit() else None if content_range else otherwise


class RangesIgnoredError(Exception):
    """The server answered a request for a part with the whole."""


class Driver:
    """Any storage that fsspec knows."""

    retries_listings = False
    """Whether its library repeats one page of a listing, where we could only start over."""

    def __init__(self, protocol: str, options: dict[str, Any]) -> None:
        self.protocol, self.options = protocol, options
        self._clients: dict[tuple[int, bool], Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_clients": {}}

    def client(self, listing: bool = False) -> Any:
        key = (os.getpid(), listing)  # A client does not survive a fork.
        with _connecting:
            if key not in self._clients:
                self._clients[key] = self.connect(listing)
            return self._clients[key]

    def connect(self, listing: bool, **ours: Any) -> Any:
        import fsspec

        return fsspec.filesystem(self.protocol, **self.options | ours | {"skip_instance_cache": True})

    def info(self, path: str, fresh: bool) -> Details:
        if fresh:
            self.client().invalidate_cache()
        return self.client().info(path, **self._deadline(0))

    def read(self, path: str, start: int, size: int) -> Reply:
        return Reply(self.client().cat_file(path, start=start, end=start + size, **self._deadline(size)))

    def read_whole(self, path: str, most: int) -> bytes:
        """For an object that has no ranges. It may stop after `most` bytes."""
        return self.client().cat_file(path, **self._deadline(most))

    def list(self, method: str, path: str, **options: Any) -> Any:
        """The result of fsspec's `ls`, `find` or `glob`."""
        return getattr(self.client(listing=True), method)(path, **options)

    def _deadline(self, nbytes: int) -> dict[str, float]:
        return {"timeout": STALL_S + nbytes / _SLOWEST_BYTES_PER_S} if self.client().async_impl else {}


class S3Driver(Driver):
    retries_listings = True

    def connect(self, listing: bool, **ours: Any) -> Any:
        # s3fs and botocore each retry too, which would multiply our attempts.
        settings = {
            "max_pool_connections": CONCURRENT_READS,
            "read_timeout": STALL_S,
            "retries": {"total_max_attempts": 6 if listing else 1},
        }
        settings |= self.options.get("config_kwargs") or {}
        client = super().connect(listing, config_kwargs=settings, use_listings_cache=False)
        client.retries = 1
        return client

    def read(self, path: str, start: int, size: int) -> Reply:
        from fsspec.asyn import sync

        client = self.client()
        bucket, key, version = client.split_path(path)
        request = {"Range": f"bytes={start}-{start + size - 1}"} | ({"VersionId": version} if version else {})

        async def get() -> Reply:
            # What `cat_file` does, except that it drops the ETag.
            reply = await client._call_s3("get_object", Bucket=bucket, Key=key, **request, **client.req_kw)
            try:
                data = await reply["Body"].read()
                return Reply(data, reply.get("ETag"), whole_size(reply.get("ContentRange"), len(data)))
            finally:
                reply["Body"].close()

        return sync(client.loop, get)


class GcsDriver(Driver):
    retries_listings = True

    def connect(self, listing: bool, **ours: Any) -> Any:
        from aiohttp import ClientTimeout

        timeout = self.options.get("requests_timeout") or ClientTimeout(sock_connect=STALL_S, sock_read=STALL_S)
        client = super().connect(listing, requests_timeout=timeout)
        if not listing:  # gcsfs fixes its six attempts in a decorator.
            client._request = MethodType(type(client)._request.__wrapped__, client)
        return client

    def read(self, path: str, start: int, size: int) -> Reply:
        client = self.client()
        headers, data = client.call("GET", client.url(path), headers={"Range": f"bytes={start}-{start + size - 1}"})
        return Reply(data, headers.get("ETag"), whole_size(headers.get("Content-Range"), len(data)))

    def _deadline(self, nbytes: int) -> dict[str, float]:
        return {}


def stat_of(details: Details) -> Stat:
    if details["type"] == "directory":
        return Stat(True, 0, UNKNOWN)
    size = UNKNOWN if details.get("size") is None else int(details["size"])
    # The Hub's replies name a large file by its hash.
    version = (details.get("lfs") or {}).get("sha256") or next(filter(None, map(details.get, _VERSION_KEYS)), None)
    written = details.get("LastModified") or details.get("mtime")
    return Stat(
        False,
        size,
        UNKNOWN if version is None else stamp_of(size, str(version)),
        is_encoded=size == UNKNOWN or details.get("contentEncoding") == "gzip",
        written_at=written.timestamp() if isinstance(written, datetime) else 0,
    )
