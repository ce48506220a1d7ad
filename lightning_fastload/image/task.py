"""What an image backend is asked to load."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

from lightning_fastload.core.errors import BadFileError, ConfigError
from lightning_fastload.image.cache.options import ImageCache
from lightning_fastload.image.decoding.encoded import EncodedImage
from lightning_fastload.image.decoding.tones import Tones
from lightning_fastload.vision.geometry import Size
from lightning_fastload.vision.rows import Collector, Rows
from lightning_fastload.vision.task import VisionTask

DaliSteps = Callable[[Any], Any]
Images = Iterator[EncodedImage | BadFileError]


class Annotator(Protocol):
    """What a kind of data adds so that every image backend gives masks or boxes in place of labels."""

    def declared_size(self, sample_id: int) -> Size | None:
        """Of the picture that a sample's annotation refers to, if that says so."""

    def annotated(self, ids: list[int], images: Images) -> Images:
        """The images with their `annotation`."""

    def collector(self, task: "ImageTask", rows: Rows, stays_on_host: bool) -> Collector: ...

    def make_batch(self, finished: Any, lists_views: bool) -> Any:
        """From a `Payload`."""


@dataclass(frozen=True, eq=False, kw_only=True)
class ImageTask(VisionTask):
    transform: Callable[[Any], Any] | None = None
    """The user's own, in place of all steps."""
    cache: ImageCache | None = None
    tones: Tones | None = None
    dali_steps: DaliSteps | None = None
    dali_seed: int = 0
    """For the random operators among them."""
    annotator: Annotator | None = None

    @property
    def declared_size(self) -> Callable[[int], Size | None] | None:
        return None if self.annotator is None else self.annotator.declared_size

    @property
    def has_fixed_crops(self) -> bool:
        """Whether one uint8 image per file is all that evaluation's head ever makes of it."""
        steps, *others = self.views
        is_random = any(part.varies for step in steps.steps[: steps.head] for part in step.parts)
        return not (others or is_random or steps.head_size is None or self.annotator)

    @property
    def user_objects(self) -> dict[str, Any]:
        return super().user_objects if self.transform is None else {"transform": self.transform}

    def refuse_transform(self, backend: str) -> None:
        self.refuse_foreign_steps(backend, "backend 'cpu' or 'pytorch'")
        if self.transform is not None:
            option = "transform" if self.training else "eval_transform"
            raise ConfigError(f"Backend {backend!r} cannot run {option}=. Use a recipe, or backend 'cpu' or 'pytorch'.")

    def refuse_dali_steps(self) -> None:
        if self.dali_steps is not None:
            raise ConfigError("Only the backends 'dali-cpu' and 'dali-gpu' can run dali_steps=.")

    def refuse_tiled_cache(self, backend: str) -> None:
        if self.cache is not None and self.cache.format == "tiled":
            raise ConfigError(f"Backend {backend!r} cannot use a 'tiled' cache. Use 'raw' or 'jpeg', or backend 'cpu'.")
