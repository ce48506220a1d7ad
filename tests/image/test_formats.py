"""Every file that Pillow opens gives the right RGB picture, on every backend."""

import io
import warnings

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

from lightning_fastload import ImageRecipe
from lightning_fastload.image.decoding.encoded import SUFFIXES
from tests.support.images import IMAGE_BACKENDS, as_tensor, grey_level_errors, joined, load_all, photo

WHOLE = ImageRecipe((40, 56), crop_mode="squash", crop_pct=1.0, dtype="uint8")
PICTURE = photo(90, 70)
GREY = PICTURE.convert("L")
SIXTEEN_BITS = Image.fromarray(np.asarray(GREY).astype(np.uint16) * 257)
HALF_CLEAR = Image.merge("RGBA", (*PICTURE.split(), Image.linear_gradient("L").resize(PICTURE.size)))

# Name: what is saved, how, and the picture that it shows.
FILES = {
    "grey.jpg": (GREY, {"quality": 100}, GREY),
    "progressive.jpg": (PICTURE, {"quality": 100, "subsampling": 0, "progressive": True}, PICTURE),
    "cmyk.jpg": (PICTURE.convert("CMYK"), {"quality": 100}, PICTURE),
    "rgb.jpg": (PICTURE, {"quality": 100, "keep_rgb": True}, PICTURE),
    "restarts.jpg": (PICTURE, {"quality": 100, "subsampling": 0, "restart_marker_blocks": 3}, PICTURE),
    "png.JPEG": (PICTURE, {"format": "PNG"}, PICTURE),
    "alpha.png": (HALF_CLEAR, {}, PICTURE),
    "palette.png": (PICTURE.quantize(), {"transparency": bytes(range(256))}, PICTURE.quantize()),
    "bilevel.png": (GREY.convert("1"), {}, GREY.convert("1")),
    "sixteen.png": (SIXTEEN_BITS, {}, GREY),
    "sixteen.tif": (SIXTEEN_BITS, {}, GREY),
    "float.tif": (Image.fromarray(np.asarray(GREY, np.float32) / 255), {}, GREY),
    "lossless.webp": (PICTURE, {"lossless": True}, PICTURE),
    "plain.bmp": (PICTURE, {}, PICTURE),
    "plain.tiff": (PICTURE, {"compression": "tiff_lzw"}, PICTURE),
    "animated.gif": (PICTURE.quantize(), {"save_all": True, "append_images": [GREY]}, PICTURE.quantize()),
    "dot.jpg": (Image.new("RGB", (1, 1), "teal"), {"quality": 100}, Image.new("RGB", (1, 1), "teal")),
}


def whole(image):
    return as_tensor(image.convert("RGB").resize((56, 40), Image.Resampling.BILINEAR))


def errors_by_path(source, backend, expected):
    batches = load_all({"predict": source}, "predict", backend=backend, recipe=WHOLE, batch_size=32)
    paths = [path for batch in batches for path in batch.paths]
    errors = grey_level_errors(joined(batches), torch.stack([whole(expected(path)) for path in paths]))
    return dict(zip(paths, errors.tolist(), strict=True))


@pytest.mark.parametrize("backend", IMAGE_BACKENDS)
def test_generated_formats(backend, tmp_path):
    for name, (image, options, _) in FILES.items():
        image.save(tmp_path / name, **options)
    with open(tmp_path / "grey.jpg", "ab") as file:
        file.write(b"a phone's trailer" * 50)
    errors = errors_by_path(tmp_path, backend, lambda path: FILES[path.rpartition("/")[2]][2])
    assert len(errors) == len(FILES)
    assert {path: error for path, error in errors.items() if error > 1} == {}


@pytest.mark.real_data
@pytest.mark.parametrize("backend", IMAGE_BACKENDS)
def test_public_collections_of_odd_files(backend, real_data, tmp_path):
    expected = {}
    for number, path in enumerate(sorted((real_data / "odd-images").rglob("*"))):
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                image = ImageOps.exif_transpose(Image.open(path))
                if image.mode.startswith("I"):
                    image = Image.fromarray((np.asarray(image) / 257).round().astype(np.uint8))
                image = image.convert("RGB")
        except OSError:
            continue
        assert path.suffix in SUFFIXES
        (link := tmp_path / f"{number}-{path.name}").symlink_to(path)
        expected[str(link)] = image
    errors = errors_by_path(tmp_path, backend, expected.get)
    assert len(errors) == len(expected) > 300
    assert {path: error for path, error in errors.items() if error > 1} == {}


@pytest.mark.parametrize("backend", IMAGE_BACKENDS)
@pytest.mark.parametrize("split", ["train", "val"])
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
def test_all_orientations_crop_like_the_upright_picture(backend, split, suffix, tmp_path):
    for folder in ("tagged", "upright"):
        (tmp_path / folder).mkdir()
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x0112] = orientation
        exif.endian = "<>"[orientation % 2]
        PICTURE.save(tagged := tmp_path / "tagged" / f"{orientation}.{suffix}", exif=exif)
        upright = ImageOps.exif_transpose(Image.open(io.BytesIO(tagged.read_bytes())))
        Image.fromarray(np.asarray(upright)).save(tmp_path / "upright" / f"{orientation}.png")
    recipe = ImageRecipe((30, 44), vflip=0.5, crop_mode="border", crop_pct=0.9, dtype="uint8")
    ours = load_all({split: tmp_path / "tagged"}, split, backend=backend, recipe=recipe)
    reference = load_all({split: tmp_path / "upright"}, split, backend="pytorch", recipe=recipe)
    assert grey_level_errors(joined(ours), joined(reference)).max() < 0.6


@pytest.mark.parametrize("backend", IMAGE_BACKENDS)
def test_exif_can_be_ignored(backend, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    PICTURE.save(tmp_path / "turned.jpg", exif=exif, quality=100, subsampling=0)
    recipe = ImageRecipe((40, 56), crop_mode="squash", crop_pct=1.0, dtype="uint8", exif=False)
    batches = load_all({"predict": tmp_path}, "predict", backend=backend, recipe=recipe)
    assert grey_level_errors(joined(batches), whole(PICTURE)[None]).max() < 1


@pytest.mark.parametrize("split", ["train", "val"])
def test_large_photos_are_decoded_reduced_and_still_match_pillow(split, tmp_path):
    for number, (size, subsampling) in enumerate(
        [((1501, 1003), 0), ((803, 1900), 2), ((640, 480), 1), ((999, 999), 2)]
    ):
        photo(*size, seed=number).save(tmp_path / f"{number}.jpg", quality=92, subsampling=subsampling)
    recipe = ImageRecipe(32, dtype="uint8")
    ours, reference = (load_all({split: tmp_path}, split, backend=name, recipe=recipe) for name in ("cpu", "pytorch"))
    assert grey_level_errors(joined(ours), joined(reference)).mean() < 0.5
