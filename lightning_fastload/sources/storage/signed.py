"""Keeps a URL's signature apart from the address, which alone names, splits and caches a sample."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from lightning_fastload.core.errors import FastloadError

SIGNED = r"(?i)^https?://([^/?]*@|[^?]*\?(.*&)?([^=&]*[-_.])?(sig|signature|token|hmac|jwt|auth|secret|api_?key)=)"
"""Matches a URL that holds a secret. It suits both `re` and Arrow."""

_SIGNING_PARAMETER = re.compile(
    r"(?i)x-(amz|goog|oss|xet)-.*|(.*[-_.])?(sig|signature|token|hmac|jwt|auth|secret|api_?key|expires?|exp|nonce)"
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
    pairs = [(pair.partition("=")[0], pair) for pair in query.split("&")]
    if _NAMES_A_FILE.search(address):
        kept = [pair for name, pair in pairs if _VERSION_PARAMETER.fullmatch(name)]
    else:
        kept = [pair for name, pair in pairs if not _SIGNING_PARAMETER.fullmatch(name)]
    return f"{address}?{'&'.join(kept)}" if kept else address


def address_of(url: str) -> str:
    """For a source itself, whose suffix tells its format: also without a query such as `?download=true`."""
    address = (url := without_signature(url)).partition("?")[0]
    return address if is_web(url) and _NAMES_A_FILE.search(address) else url


def holds_signature(value: object) -> bool:
    """Whether a text does, or any within lists and mappings."""
    if isinstance(value, dict | list | tuple):
        return any(map(holds_signature, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and re.match(SIGNED, value) is not None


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
