"""Local disks and object storage behind one interface. Workers import this package, so it stays light."""

import os

from lightning_fastload.core.errors import ConfigError
from lightning_fastload.sources.storage.base import UNKNOWN, Stat, Storage, stamp_of
from lightning_fastload.sources.storage.local import LOCAL, as_stored
from lightning_fastload.sources.storage.paths import is_url, shared_folder
from lightning_fastload.sources.storage.signed import address_of

__all__ = ["LOCAL", "UNKNOWN", "Stat", "Storage", "resolve", "shared_folder", "stamp_of"]


def resolve(location: str | os.PathLike[str]) -> tuple[Storage, str]:
    """The storage that holds a path or URL, and its absolute form. Only the storage knows a URL's signature."""
    text = os.fspath(location)
    if not text.strip():
        raise ConfigError("The path of the source is empty.")
    if not is_url(text) or text.startswith("file://"):
        return LOCAL, as_stored(os.path.abspath(os.path.expanduser(text.removeprefix("file://"))))
    from lightning_fastload.sources.storage.remote import RemoteStorage

    protocol, _, rest = address_of(text).partition("://")
    address = f"{protocol}://{rest.rstrip('/')}"
    return RemoteStorage(protocol).signed_as({address: text} if address != text.rstrip("/") else {}), address
