"""HTTP and the Hugging Face Hub. fsspec's own requests hide the status, the version, and a range that was ignored."""

import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar

from lightning_fastload.sources.storage import drivers
from lightning_fastload.sources.storage.drivers import Details, Driver, RangesIgnoredError, Reply, whole_size

T = TypeVar("T")

_STALLS_PER_LISTING = 30
_NO_SUCH_RANGE = 416
_REFUSES_HEAD = (400, 403, 405, 501)
_CACHE_HEADERS = ("Age", "Via", "X-Cache", "CF-Cache-Status", "Server-Timing")
_MADE_FOR_US_S = 5


class WebDriver(Driver):
    def info(self, path: str, fresh: bool) -> Details:
        asked_at = time.time()

        async def describe(response: Any) -> Details | None:
            if response.method == "HEAD" and response.status in _REFUSES_HEAD:
                return None
            if response.status != _NO_SUCH_RANGE:  # The answer for an empty file.
                response.raise_for_status()
            headers = response.headers
            is_plain = headers.get("Content-Encoding", "identity") == "identity"
            versions = {name: headers.get(name) for name in ("ETag", "Last-Modified")}
            size = _size(response) if is_plain else None
            return {"type": "file", "size": size, "mtime": _written(headers, asked_at), **versions}

        # A signature often holds for GET alone.
        details = None if "?" in path else self._request("HEAD", path, {}, describe)
        if details is None or details["size"] is None:
            details = self._request("GET", path, {"Range": "bytes=0-0"}, describe)
        return details or {}

    def read(self, path: str, start: int, size: int) -> Reply:
        async def receive(response: Any) -> Reply:
            if response.status == _NO_SUCH_RANGE:
                return Reply(b"")
            response.raise_for_status()
            if start and response.status != 206:
                raise RangesIgnoredError
            return Reply(await _body(response, size), self._version(response), _size(response))

        return self._request("GET", path, {"Range": f"bytes={start}-{start + size - 1}"}, receive)

    def read_whole(self, path: str, most: int) -> bytes:
        async def receive(response: Any) -> bytes:
            response.raise_for_status()
            return await _body(response, most)

        return self._request("GET", path, {}, receive)

    def _version(self, response: Any) -> str | None:
        return response.headers.get("ETag") or response.headers.get("Last-Modified")

    def _request(self, method: str, url: str, headers: dict[str, str], handle: Callable[[Any], Awaitable[T]]) -> T:
        from aiohttp import ClientTimeout
        from fsspec.asyn import sync
        from yarl import URL

        client = self.client()
        address, mark, query = url.partition("?")
        # Quoting the query anew could spoil its signature.
        target = URL(f"{client.encode_url(address)}{mark}{query.replace(' ', '%20')}", encoded=True)
        options = {"timeout": ClientTimeout(sock_connect=drivers.STALL_S, sock_read=drivers.STALL_S)} | client.kwargs
        options["headers"] = client.kwargs.get("headers", {}) | headers | {"Accept-Encoding": "identity"}

        async def request() -> T:
            session = await client.set_session()
            async with session.request(method, target, auto_decompress=False, **options) as response:
                return await handle(response)

        return sync(client.loop, request)


def _size(response: Any) -> int | None:
    otherwise = 0 if response.status == _NO_SUCH_RANGE else response.content_length
    return whole_size(response.headers.get("Content-Range"), otherwise)


def _written(headers: Any, asked_at: float) -> datetime | None:
    """By our clock, and never too late. None where the date may only say when a server or a cache made its copy."""
    try:
        age = parsedate_to_datetime(headers.get("Date")) - parsedate_to_datetime(headers.get("Last-Modified"))
    except (TypeError, ValueError):
        return None
    if age.total_seconds() < _MADE_FOR_US_S or any(name in headers for name in _CACHE_HEADERS):
        return None
    return datetime.fromtimestamp(max(0, asked_at - 1 - age.total_seconds()))


async def _body(response: Any, most: int) -> bytes:
    blocks = []
    while most > 0 and (block := await response.content.read(most)):
        blocks.append(block)
        most -= len(block)
    return b"".join(blocks)


class _HubFiles(WebDriver):
    def _version(self, response: Any) -> str | None:
        headers = (*response.history, response)[0].headers  # The Hub's own, before it redirects to a cache.
        return (headers.get("X-Linked-Etag") or headers.get("ETag") or "").removeprefix("W/").strip('"') or None


class HubDriver(Driver):
    """Lists through `huggingface_hub`, but reads by itself: that library reads 5 MiB ahead, and retries."""

    def __init__(self, protocol: str, options: dict[str, Any]) -> None:
        super().__init__(protocol, options)
        from huggingface_hub.utils import build_hf_headers

        headers = build_hf_headers(token=options.get("token"))
        self._files = _HubFiles("https", {"headers": headers, "client_kwargs": {"trust_env": True}})

    def client(self, listing: bool = False) -> Any:
        return super().client()  # One, so that what a listing found answers later questions.

    def info(self, path: str, fresh: bool) -> Details:
        return _within(drivers.STALL_S, lambda: Driver.info(self, path, fresh))

    def read(self, path: str, start: int, size: int) -> Reply:
        return self._files.read(self._url(path), start, size)

    def list(self, method: str, path: str, **options: Any) -> Any:
        return _within(_STALLS_PER_LISTING * drivers.STALL_S, lambda: Driver.list(self, method, path, **options))

    def _url(self, path: str) -> str:
        return _within(drivers.STALL_S, lambda: self.client().url(path))


def _within(seconds: float, call: Callable[[], T]) -> T:
    """`huggingface_hub` sets no timeout on its listings, so all that we can do is to stop waiting for one."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="fastload-hub", daemon=True).start()
    return outcome.result(seconds)
