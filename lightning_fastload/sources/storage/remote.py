"""Object storage, with bounded retries and a local cache."""

import copy
import random
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from lightning_fastload.cache.objects import ObjectCache
from lightning_fastload.core.errors import BackendUnavailableError, ConfigError, DataError
from lightning_fastload.sources.storage import base
from lightning_fastload.sources.storage.base import UNKNOWN, ChangedError, MissingFileError, Stat, Storage, stamp_of
from lightning_fastload.sources.storage.collection import Files
from lightning_fastload.sources.storage.drivers import Driver, GcsDriver, RangesIgnoredError, Reply, S3Driver, stat_of
from lightning_fastload.sources.storage.paths import is_hidden
from lightning_fastload.sources.storage.remote_files import RemoteFiles
from lightning_fastload.sources.storage.signed import scrubbed
from lightning_fastload.sources.storage.web import HubDriver, WebDriver
from lightning_fastload.sources.strings import StringTable

T = TypeVar("T")

ATTEMPTS = 6
MOST_STALLS = 3
FIRST_PAUSE_S = 0.25
"""Doubles with each attempt."""

_DRIVERS = {"s3": S3Driver, "s3a": S3Driver, "gs": GcsDriver, "gcs": GcsDriver, "hf": HubDriver}
_DRIVERS |= {"http": WebDriver, "https": WebDriver}
_PACKAGES = dict.fromkeys(("s3", "s3a"), "'lightning-fastload[s3]'") | dict.fromkeys(("gs", "gcs"), "gcsfs")
_PACKAGES |= {"hf": "huggingface_hub", "az": "adlfs", "abfs": "adlfs"}
_NO_BUCKET = "specified bucket does not exist"
_PASSING_CLIENT_ERRORS = (408, 425, 429, 499)
_MOST_REMEMBERED = 1 << 16
# Apart from the global generator, whose draws belong to the user's experiment.
_jitter = random.SystemRandom()


class RemoteStorage(Storage):
    is_remote = True

    def __init__(self, protocol: str) -> None:
        import fsspec

        if "::" in protocol:
            raise ConfigError(f"Chained URLs such as {protocol}:// are not supported. Downloads are cached anyway.")
        try:
            library = fsspec.get_filesystem_class(protocol)
        except ImportError as error:
            fix = f"pip install {_PACKAGES[protocol]}" if protocol in _PACKAGES else str(error)
            raise BackendUnavailableError(f"No driver for {protocol}:// is installed: {fix}") from error
        except ValueError as error:
            raise ConfigError(f"fsspec knows no storage called {protocol}://.") from error
        self.protocol, self.session = protocol, _jitter.getrandbits(63)
        self.signed: dict[str, str] = {}
        """The URL to ask for in place of an address. That of a folder or a pattern also signs all within it."""
        # Settings made in this process would not reach a fresh worker by themselves.
        self._driver = _DRIVERS.get(protocol, Driver)(protocol, copy.copy(fsspec.config.apply_config(library, {})))
        self._cache = ObjectCache.from_environment()
        self._known: dict[tuple[str, int], str] = {}
        """By path and pin, a version that was found to mean the same object."""

    def signed_as(self, urls: Mapping[str, str]) -> "RemoteStorage":
        other = copy.copy(self)
        other.signed = self.signed | dict(urls)
        return other

    def stat(self, path: str, fresh: bool = False) -> Stat:
        return stat_of(self._retry(path, lambda: self._driver.info(self._url(path), fresh)))

    def read(self, path: str, start: int, size: int) -> bytes:
        return self._request(path, start, size).data

    def read_pinned(self, path: str, start: int, size: int, pin: int) -> bytes:
        data, version, whole = self._request(path, start, size)
        if pin == UNKNOWN or stamp_of(whole, version) == pin or self._known.get((path, pin), "") == version:
            return data
        # Some replies name no version, and some spell it otherwise than the listing did.
        if self.stat(path, fresh=True).stamp != pin:
            raise ChangedError(path)
        if version is not None and len(self._known) < _MOST_REMEMBERED:
            self._known[path, pin] = version
        return data

    def read_part(self, path: str, start: int, size: int, pin: int) -> bytes:
        if pin == UNKNOWN:
            return self.read(path, start, size)
        if (data := self._cache.get(key := (path, start, size, pin))) is None:
            data = self.read_pinned(path, start, size, pin)
            # Whole objects are asked for with one byte to spare. Any other length is a fault, which must not last.
            if len(data) in (size, size - 1):
                self._cache.put(key, data)
        return data

    def read_whole(self, path: str, status: Stat) -> bytes:
        if not status.is_encoded:
            return self.read(path, 0, status.size)
        key = (path, "whole", status.stamp)
        if status.stamp == UNKNOWN or (data := self._cache.get(key)) is None:
            data = self._retry(path, lambda: self._driver.read_whole(self._url(path), base.LARGEST_FILE_BYTES + 1))
            base.check_file_size(path, len(data))
            if status.stamp != UNKNOWN:
                self._cache.put(key, data)
        return data

    def files(self, root: str, names: StringTable) -> Files:
        return RemoteFiles(self, root, names)

    def subfolders(self, path: str) -> list[str]:
        return sorted(name for name, status in self.children(path).items() if status.is_folder)

    def children(self, path: str) -> dict[str, Stat]:
        return self._relative(path, self._list("ls", path, detail=True))

    def descendants(self, path: str) -> dict[str, Stat]:
        return self._relative(path, list(self._list("find", path, detail=True).values()))

    def glob(self, pattern: str) -> list[str]:
        return sorted(name if "://" in name else f"{self.protocol}://{name}" for name in self._list("glob", pattern))

    def _request(self, path: str, start: int, size: int) -> Reply:
        if size <= 0:
            return Reply(b"")
        reply = self._retry(path, lambda: self._driver.read(self._url(path), start, size))
        if len(reply.data) > size and start:
            raise _ranges_ignored(path)
        return reply._replace(data=reply.data[:size])

    def _list(self, method: str, path: str, **options: Any) -> Any:
        attempts = 1 if self._driver.retries_listings else ATTEMPTS
        return self._retry(path, lambda: self._driver.list(method, path, **options), attempts)

    def _url(self, path: str) -> str:
        if path in self.signed:
            return self.signed[path]
        for address, url in self.signed.items():
            if path.startswith(address.partition("{")[0] if "{" in address else address + "/"):
                (host, mark, query), rest = url.partition("?"), path.split("/", 3)[3]
                return "/".join([*host.split("/")[:3], rest]) + mark + query
        return path

    def _relative(self, folder: str, entries: list[dict[str, Any]]) -> dict[str, Stat]:
        prefix = self._driver.client()._strip_protocol(folder).rstrip("/") + "/"
        named = ((entry["name"].removeprefix(prefix), entry) for entry in entries if entry["name"].startswith(prefix))
        return {
            name.rstrip("/"): stat_of(entry)._replace(is_folder=True) if name.endswith("/") else stat_of(entry)
            for name, entry in named
            if name.strip("/") and not any(map(is_hidden, name.split("/")))
        }

    def _retry(self, path: str, request: Callable[[], T], attempts: int = ATTEMPTS) -> T:
        attempt, stalls = 1, 0
        while True:
            try:
                return request()
            except Exception as error:
                stalls += any("Timeout" in type(cause).__name__ for cause in _causes(error))
                final = _lasting_fault(path, error)
                if final is None and stalls == MOST_STALLS:
                    final = DataError(
                        f"The storage stalled {stalls} times on {path}: it stopped sending, or never began."
                    )
                if final is None and attempt == attempts:
                    final = DataError(f"The storage failed {ATTEMPTS} times in a row on {path}: {_reason(error)}")
            if final is not None:
                raise final  # Outside the handler, since the library's own error would show the signature.
            time.sleep(FIRST_PAUSE_S * 2 ** (attempt - 1) * _jitter.uniform(0.5, 1))
            attempt += 1


def _lasting_fault(path: str, error: Exception) -> DataError | None:
    """None if another attempt may succeed."""
    status, text = next(filter(None, map(_status_of, _causes(error))), None), str(error)
    if any(type(cause).__module__ == "aiohttp.http_exceptions" for cause in _causes(error)):
        return None  # A garbled reply, to which aiohttp gives the status 400.
    if isinstance(error, RangesIgnoredError):
        return _ranges_ignored(path)
    if _NO_BUCKET in text:
        return DataError(f"The bucket of {path} does not exist.")
    is_refused = isinstance(error, PermissionError) or text.startswith("Forbidden")
    if is_refused or status in (401, 403) or "Credentials" in type(error).__name__:
        return DataError(f"Access to {path} was refused ({_reason(error)}). Check the credentials, or the signature.")
    if status in (404, 410) or (status is None and isinstance(error, FileNotFoundError) and _is_own_cause(error)):
        return MissingFileError(path, "no such object")
    is_our_fault = status is not None and 400 <= status < 500 and status not in _PASSING_CLIENT_ERRORS
    if is_our_fault or type(error) is ValueError:
        return DataError(f"The storage rejects the request for {path}: {_reason(error)}")
    return None


def _is_own_cause(error: BaseException) -> bool:
    """Some drivers call every failure a missing file."""
    cause = error.__cause__
    is_network = isinstance(cause, OSError) or type(cause).__module__.startswith(("aiohttp", "asyncio", "httpx"))
    return isinstance(cause, FileNotFoundError) or not is_network


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _status_of(error: BaseException) -> int | None:
    response = getattr(error, "response", None)
    found = (getattr(error, "status", None), getattr(response, "status_code", None), vars(error).get("code"))
    return next((status for status in found if isinstance(status, int) and 400 <= status < 600), None)


def _reason(error: Exception) -> str:
    return scrubbed(f"{type(error).__name__}: {error}".strip())[:500]


def _ranges_ignored(path: str) -> DataError:
    return base.NoRangesError(f"The server of {path} ignores byte ranges, which reading it in place needs.")
