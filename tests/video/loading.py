import pytest

from lightning_fastload import ImageRecipe, VideoDataModule
from lightning_fastload.sources.files import LocalFiles
from lightning_fastload.sources.strings import StringTable
from lightning_fastload.video.decoding.track import open_track
from tests.support.trainers import device_for
from tests.video.samples import SIZE

DALI_CPU = pytest.param("dali-cpu", marks=pytest.mark.dali)
DALI_GPU = pytest.param("dali-gpu", marks=[pytest.mark.dali, pytest.mark.gpu])
BACKENDS = ["cpu", DALI_CPU, DALI_GPU]
every_backend = pytest.mark.parametrize("backend", BACKENDS)


def untouched(size=SIZE, **options):
    """A recipe that passes frames of this width and height through as they are."""
    ratio = size[0] / size[1]
    return ImageRecipe(size[::-1], crop_pct=1, scale=(1, 1), ratio=(ratio, ratio), hflip=0, dtype="uint8", **options)


def videos(source, backend="cpu", **options):
    defaults = {"num_workers": 0, "recipe": untouched(), "frames": 4, "stride": 2} | device_for(backend)
    if options.keys() & {"fps", "sampling"}:
        del defaults["stride"]
    return VideoDataModule(source, backend=backend, **defaults | options)


def load_all(source, split="val", epochs=1, **options):
    """The batches of a source that is all one split."""
    data = videos({split: source}, **options)
    try:
        loader = getattr(data, f"{split}_dataloader")()
        return [batch for _ in range(epochs) for batch in loader]
    finally:
        data.teardown()


def opened(path):
    return open_track(LocalFiles(str(path.parent), StringTable.of([path.name])), 0)
