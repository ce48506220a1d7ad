"""Object storage through fsspec, with bounded retries and a local cache."""

import copy
import os
import random
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

from lightning_fastload.cache.objects import ObjectCache
from lightning_fastload.core.errors import BackendUnavailableError, ConfigError, DataError
from lightning_fastload.sources.storage.base import CONCURRENT_READS, UNKNOWN, MissingFileError, Stat, Storage, stamp_of
from lightning_fastload.sources.storage.paths import is_hidden

T = TypeVar("T")

ATTEMPTS = 6
FIRST_PAUSE_S = 0.25
"""Doubles with each attempt."""

# In order of trust. A listing and a request for one object agree on the first that a driver has.
_VERSION_KEYS = ("ETag", "etag", "generation", "md5Hash", "sha256", "blob_id", "LastModified", "Last-Modified", "mtime")
_NO_BUCKET = "specified bucket does not exist"
_connecting = threading.Lock()
# Apart from the global generator, whose draws belong to the user's experiment.
_jitter = random.SystemRandom()


class RemoteStorage(Storage):
    is_remote = True

    def __init__(self, protocol: str) -> None:
        import fsspec

        if "::" in protocol:
            raise ConfigError(f"Chained URLs such as {protocol}:// are not supported. Downloads are cached anyway.")
        try:
            driver = fsspec.get_filesystem_class(protocol)
        except ImportError as error:
            fix = "pip install 'lightning-fastload[s3]'" if protocol in ("s3", "s3a") else str(error)
            raise BackendUnavailableError(f"No driver for {protocol}:// is installed: {fix}") from error
        except ValueError as error:
            raise ConfigError(f"fsspec knows no storage called {protocol}://.") from error
        self.protocol = protocol
        # Settings made in this process would not reach a fresh worker by themselves.
        self._options = copy.copy(fsspec.config.apply_config(driver, {}))
        self._cache = ObjectCache.from_environment()
        self._clients: dict[tuple[int, bool], Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_clients": {}}

    def stat(self, path: str) -> Stat:
        status = _stat_of(self._retry(path, lambda: self._client().info(path)))
        if status.size == UNKNOWN:
            raise DataError(f"The storage does not tell the size of {path}, which reading it in place needs.")
        return status

    def read(self, path: str, start: int, size: int) -> bytes:
        data = self._retry(path, lambda: self._client().cat_file(path, start=start, end=start + size))
        if len(data) > size and start:
            raise DataError(f"The server of {path} ignores byte ranges, which reading it in place needs.")
        return data[:size]

    def read_part(self, path: str, start: int, size: int, stamp: int) -> bytes:
        if stamp == UNKNOWN:
            return self.read(path, start, size)
        key = (path, start, size, stamp)
        data = self._cache.get(key)
        if data is None:
            data = self.read(path, start, size)
            # Whole objects are asked for with one byte to spare. Any other length is a fault, which must not last.
            if len(data) in (size, size - 1):
                self._cache.put(key, data)
        return data

    def subfolders(self, path: str) -> list[str]:
        return sorted(name for name, status in self.children(path).items() if status.is_folder)

    def children(self, path: str) -> dict[str, Stat]:
        return self._relative(path, self._retry(path, lambda: self._client(listing=True).ls(path, detail=True)))

    def descendants(self, path: str) -> dict[str, Stat]:
        found = self._retry(path, lambda: self._client(listing=True).find(path, detail=True))
        return self._relative(path, list(found.values()))

    def glob(self, pattern: str) -> list[str]:
        client = self._client(listing=True)
        names = self._retry(pattern, lambda: client.glob(pattern))
        return sorted(name if "://" in name else f"{self.protocol}://{name}" for name in names)

    def _relative(self, folder: str, entries: list[dict[str, Any]]) -> dict[str, Stat]:
        prefix = self._client()._strip_protocol(folder).rstrip("/") + "/"
        named = ((entry["name"].removeprefix(prefix), entry) for entry in entries if entry["name"].startswith(prefix))
        return {
            name.rstrip("/"): _stat_of(entry)._replace(is_folder=True) if name.endswith("/") else _stat_of(entry)
            for name, entry in named
            if name.strip("/") and not any(map(is_hidden, name.split("/")))
        }

    def _client(self, listing: bool = False) -> Any:
        key = (os.getpid(), listing)  # A client does not survive a fork.
        with _connecting:
            if key not in self._clients:
                self._clients[key] = self._connect(listing)
            return self._clients[key]

    def _connect(self, listing: bool) -> Any:
        import fsspec

        options = dict(self._options)
        if self.protocol not in ("s3", "s3a"):
            client = fsspec.filesystem(self.protocol, **options)
            client.invalidate_cache()
            return client
        # s3fs and botocore each retry too, which would multiply our attempts. Only a listing keeps botocore's, because
        # they repeat one page where ours would start over.
        retries = {"total_max_attempts": 3 if listing else 1}
        ours = {"max_pool_connections": CONCURRENT_READS, "retries": retries}
        options["config_kwargs"] = ours | (options.get("config_kwargs") or {})
        client = fsspec.filesystem(self.protocol, **options | {"use_listings_cache": False})
        client.retries = 1
        return client

    def _retry(self, path: str, request: Callable[[], T]) -> T:
        attempt = 1
        while True:
            try:
                return request()
            except Exception as error:
                reason = f"{type(error).__name__}: {error}"
                if _is_missing(error):
                    raise MissingFileError(path, "no such object") from error
                if isinstance(error, PermissionError) or "Credentials" in type(error).__name__:
                    raise DataError(f"Access to {path} was refused ({reason}). Check the credentials.") from error
                if _NO_BUCKET in str(error):
                    raise DataError(f"The bucket of {path} does not exist.") from error
                if attempt == ATTEMPTS:
                    raise DataError(f"The storage failed {ATTEMPTS} times in a row on {path}: {reason}") from error
            time.sleep(FIRST_PAUSE_S * 2 ** (attempt - 1) * _jitter.uniform(0.5, 1))
            attempt += 1


def _is_missing(error: Exception) -> bool:
    if not isinstance(error, FileNotFoundError) or _NO_BUCKET in str(error):
        return False
    # The HTTP driver calls every failure a missing file.
    cause = error.__cause__
    if isinstance(cause, OSError) or type(cause).__module__.startswith(("aiohttp", "asyncio")):
        return isinstance(cause, FileNotFoundError) or getattr(cause, "status", None) in (404, 410)
    return True


def _stat_of(entry: dict[str, Any]) -> Stat:
    if entry["type"] == "directory":
        return Stat(True, 0, UNKNOWN)
    size = UNKNOWN if entry.get("size") is None else int(entry["size"])
    version = next((entry[key] for key in _VERSION_KEYS if entry.get(key)), None)
    return Stat(False, size, UNKNOWN if version is None else stamp_of(size, str(version)))
