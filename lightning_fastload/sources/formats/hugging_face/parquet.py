"""Parquet files that hold their samples."""

from lightning_fastload.sources.formats.base import Source, SourceFormat
from lightning_fastload.sources.formats.containers import find_containers
from lightning_fastload.sources.part import Part
from lightning_fastload.sources.storage import Storage
from lightning_fastload.sources.storage.paths import is_pattern

PARQUET_SUFFIXES = (".parquet", ".pq")


class ParquetFormat(SourceFormat):
    def recognises(self, source: Source) -> bool:
        if isinstance(source.given, list | tuple):
            return bool(source.paths) and all(path.lower().endswith(PARQUET_SUFFIXES) for path in source.paths)
        if not source.path.lower().endswith(PARQUET_SUFFIXES) or source.is_folder:
            return False
        if source.status is None:
            return is_pattern(source.path)
        from lightning_fastload.sources.formats.hugging_face.parquet_index import lists_files

        return not source.status.is_encoded and not lists_files(source, source.status)

    def read(self, source: Source) -> dict[str, Part]:
        return read_parquet(source, *find_containers(source, PARQUET_SUFFIXES, "file"))


def read_parquet(source: Source, storage: Storage, paths: list[str]) -> dict[str, Part]:
    from lightning_fastload.sources.formats.hugging_face.parquet_index import open_parquet  # It imports pyarrow.

    return open_parquet(source, storage, paths)
