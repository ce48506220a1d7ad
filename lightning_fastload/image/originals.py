"""A split's images as its files hold them."""

from collections.abc import Callable, Iterator

from lightning_fastload.core.errors import BadFileError
from lightning_fastload.image.decoding.encoded import EncodedImage
from lightning_fastload.image.decoding.tones import Tones
from lightning_fastload.runtime.job import Job
from lightning_fastload.sources.files import Files
from lightning_fastload.vision.geometry import Size


class Originals:
    """Where a sample's annotation has a `declared_size` that fits only one way round, that overrules `exif`."""

    are_cropped = False
    """Whether the images are evaluation's crops already."""

    def __init__(
        self,
        files: Files,
        exif: bool = True,
        tones: Tones | None = None,
        declared_size: Callable[[int], Size | None] | None = None,
    ) -> None:
        self.files = files
        self._exif, self._declared_size = exif, declared_size
        self.tones = Tones() if tones is None else Tones(tones.value_range, tones.background)

    @property
    def warning(self) -> str | None:
        """What the user should hear about. It starts with its topic, up to a colon."""
        return self.tones.doubt

    def fetch(self, ids: list[int], job: Job) -> Iterator[EncodedImage | BadFileError]:
        """The images in order, with the error in place of a bad one."""
        contents = self.files.read_many(ids)
        for sample_id in ids:
            job.working_on(sample_id)
            data = next(contents)
            yield data if isinstance(data, BadFileError) else self._inspect(sample_id, data)

    def _inspect(self, sample_id: int, data: bytes) -> EncodedImage | BadFileError:
        exif = self._exif or self._declared_size is not None
        try:
            image = EncodedImage.inspect(self.files.path(sample_id), data, exif, self.tones)
            return self._as_annotated(sample_id, image)
        except BadFileError as error:
            return error

    def _as_annotated(self, sample_id: int, image: EncodedImage) -> EncodedImage:
        if image.orientation == 1 or self._declared_size is None:
            return image
        declared = None if image.size == image.stored_size else self._declared_size(sample_id)
        turns = declared == image.size if declared in (image.size, image.stored_size) else self._exif
        return image if turns else image._replace(orientation=1)
