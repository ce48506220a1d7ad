"""Keeps a URL's signature apart from the address, which alone names, splits and caches a sample."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from lightning_fastload.core.errors import FastloadError
from lightning_fastload.sources.storage.collection import stamp_of

_SECRET = (
    r"([^=&]*[-_.])?(sig|sign|signature|token|hmac|jwt|auth|secret|password|(api|auth|access)[-_]?key|expires)_*"
    r"|hdnt[sl]|hm|oh|verify"  # Akamai, Discord, Meta and Cloudflare.
)
SIGNED = rf"(?i)^https?://([^/?]*@|[^?]*\?(.*&)?({_SECRET})=)"
"""Matches a URL that holds a secret. It suits both `re` and Arrow."""

_SIGNING_PARAMETER = re.compile(
    rf"(?i){_SECRET}|x-(amz|goog|oss|xet)-.*|(.*[-_.])?(expire|exp|nonce)"
    r"|(aws|oss)accesskeyid|googleaccessid|key-pair-id|keyname|policy|s(v|s|rt|p|e|t|pr|r|i|ip|k[a-z]+)"
)
_VERSION_PARAMETER = re.compile(r"(?i)versionid|generation|snapshot")
_NAMES_A_FILE = re.compile(r"(?i)//[^/]*/.*\.(?!(php|aspx?|ashx|jsp|cgi|do)$)[a-z0-9]{2,8}$")
_USER = re.compile(r"(?i)(https?://)[^/?\s]*@")
_QUERY = re.compile(r"(?i)(https?://[^\s?]*)\?[^\s'\"]*[^\s'\".,:)\]]")


def is_web(url: str) -> bool:
    return url[:8].lower().startswith(("http://", "https://"))


def without_signature(url: str) -> str:
    """What stays the same when the URL is signed anew. A query that chooses the object, as `?id=7` does, stays."""
    if not re.match(SIGNED, url):
        return url
    address, _, query = (url := _USER.sub(r"\1", url)).partition("?")
    if not re.match(SIGNED, url):
        return url
    if _NAMES_A_FILE.search(address):
        return _with_parameters(address, query, _VERSION_PARAMETER.fullmatch)
    return _without_signing_parameters(url)


def told_apart(addresses: list[str], urls: list[str]) -> list[str]:
    """Names for signed URLs, where `without_signature` has made several the same although they mean other objects."""

    def shared(names: list[str]) -> set[str]:
        firsts: dict[str, str] = {}
        return {name for name, url in zip(names, urls, strict=True) if firsts.setdefault(name, url) != url}

    twice = shared(addresses)
    names = [
        _without_signing_parameters(url) if name in twice else name for name, url in zip(addresses, urls, strict=True)
    ]
    # Nothing but the secret says which object is meant, as in /download?token=...
    twice = {name for name in shared(names) if not _NAMES_A_FILE.search(name.partition("?")[0])}
    return [f"{name}#{stamp_of(url):016x}" if name in twice else name for name, url in zip(names, urls, strict=True)]


def _without_signing_parameters(url: str) -> str:
    address, _, query = _USER.sub(r"\1", url).partition("?")
    return _with_parameters(address, query, lambda name: not _SIGNING_PARAMETER.fullmatch(name))


def _with_parameters(address: str, query: str, is_kept: Callable[[str], object]) -> str:
    kept = "&".join(pair for pair in query.split("&") if is_kept(pair.partition("=")[0]))
    return f"{address}?{kept}" if kept else address


def address_of(url: str) -> str:
    """For a source itself, whose suffix tells its format: also without a query such as `?download=true`."""
    address = (url := without_signature(url)).partition("?")[0]
    return address if is_web(url) and _NAMES_A_FILE.search(address) else url


def holds_signature(value: object) -> bool:
    """Whether a text does, or any within lists and mappings."""
    if isinstance(value, dict | list | tuple):
        return any(map(holds_signature, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and re.match(SIGNED, value) is not None


def unsigned(value: Any) -> Any:
    """`without_signature` for a text, and for any within plain lists and mappings."""
    if type(value) in (list, tuple):
        return type(value)(map(unsigned, value))
    if type(value) is dict:
        return {key: unsigned(each) for key, each in value.items()}
    return without_signature(value) if isinstance(value, str) else value


def scrubbed(text: str) -> str:
    """`text` without the secrets of the URLs in it, even of those that a message has cut short."""
    return _QUERY.sub(r"\1", _USER.sub(r"\1", text))


@contextmanager
def scrubbing_errors() -> Iterator[None]:
    """For code that may quote a table's rows."""
    try:
        yield
    except FastloadError as error:
        clean = tuple(scrubbed(part) if isinstance(part, str) else part for part in error.args)
        if clean == error.args:
            raise
        raise type(error)(*clean) from None
