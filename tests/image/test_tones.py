"""Deep pixels and transparency."""

import numpy as np
import pytest
import torch
from PIL import Image

from lightning_fastload import ImageCache, ImageDataModule, ImageRecipe
from lightning_fastload.core.errors import ConfigError, FastloadWarning
from lightning_fastload.image.decoding.encoded import EncodedImage
from lightning_fastload.image.decoding.tones import Tones
from tests.support.images import IMAGE_BACKENDS, joined, load_all

pytestmark = pytest.mark.filterwarnings("error::lightning_fastload.core.errors.FastloadWarning")

RAMP = np.tile(np.linspace(0, 1, 16), (16, 1))
AS_IT_IS = ImageRecipe(16, crop_pct=1, scale=(1, 1), ratio=(1, 1), hflip=0, dtype="uint8")


def decoded(path, **options):
    tones = Tones.checked(options.get("value_range"), options.get("background"))
    return EncodedImage.inspect(str(path), path.read_bytes(), tones=tones).stored_array(), tones.doubt


@pytest.mark.parametrize(
    ("low", "high", "dtype", "is_clear"),
    [
        (0, 1, "float32", True),
        (0, 65535, "uint16", True),
        (-1, 1, "float32", False),
        (0, 255, "float32", False),
        (-1005, 3000, "int32", False),
        (0, 1020, "uint16", False),
    ],
)
def test_any_range_becomes_black_to_white(tmp_path, low, high, dtype, is_clear):
    values = low + RAMP * (high - low)
    Image.fromarray((values if dtype == "float32" else values.round()).astype(dtype)).save(path := tmp_path / "a.tif")
    assert (decoded(path)[1] is None) == is_clear
    pixels, doubt = decoded(path, value_range=(low, high))
    assert (doubt, pixels.tolist()) == (None, np.stack([(255 * RAMP).round()] * 3, 2).tolist())


def test_both_bytes_of_deep_colours_count(tmp_path):
    import cv2

    values = (np.stack([RAMP, RAMP.T, 1 - RAMP], 2) * 1020).round().astype(np.uint16)
    for name in ("a.png", "a.tif"):
        cv2.imwrite(str(tmp_path / name), values[..., ::-1])
        assert "value_range" in decoded(tmp_path / name)[1]
        assert (decoded(tmp_path / name, value_range=(0, 1020))[0] == values // 4).all()


def test_every_kind_of_transparency_meets_the_background(tmp_path):
    alpha = Image.fromarray((RAMP > 0.5).astype(np.uint8) * 255)
    palette = Image.fromarray((RAMP > 0.5).astype(np.uint8)).convert("P")
    palette.putpalette([0] * 6)
    black = Image.new("L", alpha.size)
    for image, options in ((Image.merge("LA", [black, alpha]), {}), (palette, {"transparency": 0})):
        image.save(path := tmp_path / "a.png", **options)
        assert "only in its alpha channel" in decoded(path)[1]
        assert decoded(path, background=(1, 2, 3))[0][0, [0, -1]].tolist() == [[1, 2, 3], [0, 0, 0]]


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """Three files that hold the same ramp, given `value_range=(0, 127.5)` and a white ground."""
    root, half = tmp_path_factory.mktemp("mixed"), (RAMP * 127.5).round().astype(np.uint8)
    Image.fromarray(half).save(root / "a.jpg", quality=100)
    Image.fromarray((RAMP * 127.5).astype(np.float32)).save(root / "b.tif")
    ink = np.zeros((16, 16, 4), np.uint8)
    ink[..., 3] = (255 * (1 - RAMP.T[::-1])).round()
    (exif := Image.Exif())[0x0112] = 6
    Image.fromarray(ink).save(root / "c.png", exif=exif)
    return root


@pytest.mark.parametrize(
    ("backend", "format"),
    [
        *(
            pytest.param(*getattr(each, "values", [each]), None, marks=getattr(each, "marks", ()))
            for each in IMAGE_BACKENDS
        ),
        *(("cpu", format) for format in ("tiled", "raw", "jpeg")),
    ],
)
def test_the_options_hold_on_every_backend_and_through_every_cache(mixed, tmp_path, backend, format):
    options = {"recipe": AS_IT_IS, "backend": backend, "cache": format and ImageCache(format, tmp_path)}
    for split in ("train", "val"):
        with pytest.warns(FastloadWarning, match=r"b\.tif has values|c\.png comes out"):
            load_all({split: mixed}, split, **options)
        for _ in range(2):
            images = joined(load_all({split: mixed}, split, value_range=(0, 127.5), background=(255,) * 3, **options))
            assert (images - torch.tensor(255 * RAMP)).abs().max() <= 3


def test_a_tiled_cache_that_was_filled_without_exif_is_not_taken_for_upright(mixed, tmp_path):
    options = {"recipe": AS_IT_IS, "value_range": (0, 127.5), "background": (255,) * 3}
    load_all(mixed, cache=(cache := ImageCache("tiled", tmp_path)), exif=False, **options)
    assert torch.equal(joined(load_all(mixed, cache=cache, **options)), joined(load_all(mixed, **options)))


@pytest.mark.parametrize("option", [{"value_range": (1, 1)}, {"value_range": 255}, {"background": (0, 0, 256)}])
def test_bad_options(option):
    with pytest.raises(ConfigError, match=next(iter(option))):
        ImageDataModule("anywhere", **option)
