"""The formats that a source can have, one module each. The first that recognises a source reads it."""

import warnings
from collections.abc import Iterator

from lightning_fastload.core.entries import Entries
from lightning_fastload.core.errors import BackendUnavailableError, ConfigError, FastloadWarning
from lightning_fastload.sources.formats.base import SourceFormat

# In the order of asking. A folder and a manifest come last, as they take any folder and nearly any file.
_BUILT_IN = {
    "datasets": f"{__name__}.hugging_face.dataset:DatasetFormat",
    "parquet": f"{__name__}.hugging_face.parquet:ParquetFormat",
    "shards": f"{__name__}.shards:ShardsFormat",
    "video lists": f"{__name__}.videos.format:VideoListFormat",
    "folder": f"{__name__}.folder:FolderFormat",
    "manifest": f"{__name__}.manifests.format:ManifestFormat",
}
TAKE_OPTIONS = ("datasets", "parquet", "shards", "folder")
"""Those that read `Source.options`."""
_ENTRIES = Entries("source_formats", "Source format", _BUILT_IN)


def source_formats() -> Iterator[tuple[str, SourceFormat]]:
    """Each format with its name. Those of other packages come first, by name, so that every machine agrees."""
    for name in [*sorted(set(_ENTRIES.names()) - set(_BUILT_IN)), *_BUILT_IN]:
        try:
            found = _ENTRIES.load(name)
        except BackendUnavailableError as error:
            if name in _BUILT_IN:
                raise
            # One broken package must not stop the runs that have no use for it.
            warnings.warn(f"{error}. Sources are read without it.", FastloadWarning, stacklevel=2)
            continue
        if not (isinstance(found, type) and issubclass(found, SourceFormat)):
            raise ConfigError(f"The source format {name!r} is {found!r}, which is no subclass of SourceFormat.")
        yield name, found()
