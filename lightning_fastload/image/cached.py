"""Reading a split through its cache."""

import hashlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from xxhash import xxh3_64_intdigest

from lightning_fastload.cache.blobs import Lookup, Store
from lightning_fastload.cache.folder import CacheFolder
from lightning_fastload.core.errors import BadFileError, ConfigError
from lightning_fastload.image.cache.formats import format_for
from lightning_fastload.image.cache.options import ImageCache
from lightning_fastload.image.decoding.encoded import EncodedImage
from lightning_fastload.image.originals import Originals
from lightning_fastload.image.task import ImageTask
from lightning_fastload.runtime.job import Job
from lightning_fastload.sources.files import CONCURRENT_READS


class CachedImages(Originals):
    """A miss is stored and then served like a hit, so pixels never depend on what the cache holds."""

    def __init__(self, task: ImageTask, cache: ImageCache) -> None:
        super().__init__(task.split.files, task.exif, task.tones, task.declared_size)
        self.are_cropped = not task.training
        self._format = format_for(cache, task if task.annotator is None else replace(task, exif=True))
        self._keeps_files = task.training and cache.format != "raw"
        settings: list[tuple[str, object]] = list(self.tones.settings.items())
        if settings or task.annotator is not None:  # Then even a kept file depends on it.
            settings.append(("exif", task.exif))
        identity = ascii((self._format.settings, task.split.fingerprint, self.files.path(0), *settings))
        name = f"{cache.format if task.training else 'crops'}-{hashlib.sha256(identity.encode()).hexdigest()[:20]}"
        budget = None if cache.max_gb is None else round(cache.max_gb * 1e9)
        self.store = Store(CacheFolder(cache.folder, budget), name, len(task))
        try:
            self.store.prepare()
        except OSError as error:
            raise ConfigError(
                f"Cannot keep a cache in {cache.folder}: {error.strerror}. Choose another dir."
            ) from error

    @property
    def warning(self) -> str | None:
        if self.store.trouble is None:
            return super().warning
        return (
            f"The image cache in {self.store.folder.path} takes no more, because {self.store.trouble}. What it lacks "
            "is read from the source. `fastload cache --clear` frees it of other data."
        )

    def fetch(self, ids: list[int], job: Job) -> Iterator[EncodedImage | BadFileError]:
        paths = [self.files.path(sample_id) for sample_id in ids]
        # Stamps come before reads: a file that changes in between is then outdated, instead of wrong for good.
        stamps = self._stamps(ids, job)
        seeds = (
            xxh3_64_intdigest(path.encode(errors="backslashreplace"), s) for path, s in zip(paths, stamps, strict=True)
        )
        lookups = self.store.look_up(zip(ids, seeds, strict=True))
        originals = super().fetch([lookup.index for lookup in lookups if lookup.payload is None], job)
        for path, lookup in zip(paths, lookups, strict=True):
            if lookup.payload is not None:
                yield self._decode(lookup.index, path, lookup.payload)
            else:
                image = next(originals)
                yield image if isinstance(image, BadFileError) else self._fill(lookup, image, job)

    def _fill(self, miss: Lookup, image: EncodedImage, job: Job) -> EncodedImage | BadFileError:
        job.lap("read")
        try:
            payload = self._format.encode(image.with_tones_applied() if self._keeps_files else image)
        except BadFileError as error:
            return error
        job.lap("decode")
        self.store.put(miss, payload)
        return self._decode(miss.index, image.path, payload)

    def _decode(self, sample_id: int, path: str, payload: bytes | memoryview) -> EncodedImage:
        image = self._as_annotated(sample_id, self._format.decode(path, payload))
        return image if self.tones.settings or image.jpeg is not None else image._replace(tones=self.tones)

    def _stamps(self, ids: list[int], job: Job) -> list[int]:
        def stamp(sample_id: int) -> int:
            job.working_on(sample_id)
            try:
                return self.files.stamp(sample_id)
            except BadFileError:
                return 1 << 63  # No real stamp has this bit. The read that follows reports the error.

        if not self.files.is_remote:
            return list(map(stamp, ids))
        with ThreadPoolExecutor(CONCURRENT_READS, "fastload-read") as pool:
            return list(pool.map(stamp, ids))
