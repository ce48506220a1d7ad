"""A file that is replaced during a run is read as it was, or stops the run by name."""

import os
import time

import pytest

from lightning_fastload import ImageDataModule, ImageRecipe
from lightning_fastload.core.errors import BadFileError, DataError
from tests.sources.helpers import catalog_of, parquet_bytes, picture, put, tar_bytes, zip_bytes

# Two contents of the same size, in which every member lies at the same place.
WRITERS = {
    "a.tar": lambda content: tar_bytes({"1.png": content}),
    "a.zip": lambda content: zip_bytes({"1.png": content}),
    "a.parquet": lambda content: parquet_bytes([content], compression="none", use_dictionary=False),
    "packed.parquet": lambda content: parquet_bytes([content], compression="none"),
    "1.png": lambda content: content,
}
# Files are read by their content, and BMP's size does not depend on the pixels.
OLD, NEW = picture(0, "BMP"), picture(255, "BMP")


def in_place(path, content):
    path.write_bytes(content)


def moved_over(path, content):
    times = path.stat()
    path.with_suffix(".tmp").write_bytes(content)
    os.utime(path.with_suffix(".tmp"), ns=(times.st_atime_ns, times.st_mtime_ns))
    path.with_suffix(".tmp").replace(path)


def greys(data):
    return [batch.images[0, 0, 0, 0].item() for batch in data.train_dataloader()]


@pytest.mark.parametrize("replace", [in_place, moved_over])
@pytest.mark.parametrize("name", WRITERS)
def test_local_files(tmp_path, name, replace):
    put(tmp_path, {name: WRITERS[name](OLD)})
    source = tmp_path if name == "1.png" else tmp_path / name
    data = ImageDataModule(source, num_workers=0, on_error="skip", recipe=ImageRecipe(8, dtype="uint8"))
    data.setup("fit")
    time.sleep(0.02)  # File times are coarse.
    replace(tmp_path / name, WRITERS[name](NEW))
    with pytest.raises(DataError, match=f"{name} has changed"):
        greys(data)
    data.teardown()
    if name == "1.png":  # Somebody mends a file, and runs again.
        assert greys(data) == [255]
        data.teardown()


@pytest.mark.parametrize("name", ["a.tar", "1.png"])
def test_new_permissions_are_no_change(tmp_path, name):
    data = ImageDataModule(
        put(tmp_path, {name: WRITERS[name](OLD)}), num_workers=0, recipe=ImageRecipe(8, dtype="uint8")
    )
    data.setup("fit")
    time.sleep(0.02)
    (tmp_path / name).chmod(0o400)
    assert greys(data) == [0]
    data.teardown()


@pytest.mark.parametrize("name", WRITERS)
def test_objects(s3, name):
    url = s3.put({name: WRITERS[name](OLD)})
    files = catalog_of(url if name == "1.png" else f"{url}/{name}").splits["train"].files
    files.freeze(time.time())
    s3.put({name: WRITERS[name](NEW)})
    with pytest.raises(DataError, match=f"{name} has changed") as caught:
        files.read(0)
    assert not isinstance(caught.value, BadFileError)


def test_a_manifests_objects(s3):
    files = catalog_of(s3.put({"m.txt": "1.png\n", "1.png": NEW}) + "/m.txt").splits["train"].files
    files.freeze(time.time())
    assert files.read(0) == NEW
    files.freeze(time.time() - 60)
    with pytest.raises(DataError, match=r"1\.png has changed"):
        files.read(0)


def test_a_caption_beside_its_image(tmp_path):
    put(tmp_path, {f"{n}.{suffix}": data for n in (1, 2) for suffix, data in (("png", OLD), ("txt", "old"))})
    data = ImageDataModule(tmp_path, fields=["txt"], shuffle=False, num_workers=0, recipe=ImageRecipe(8))
    data.setup("fit")
    time.sleep(0.02)
    put(tmp_path, {"2.txt": "new"})
    with pytest.raises(DataError, match=r"2\.txt has changed"):
        greys(data)
    data.teardown()


def test_the_arrow_file_of_a_dataset(datasets, tmp_path):
    for name, content in (("old", OLD), ("new", NEW)):
        datasets.Dataset.from_dict({"image": [content]}).save_to_disk(tmp_path / name)
    dataset, (old, new) = datasets.load_from_disk(tmp_path / "old"), sorted(tmp_path.glob("*/*.arrow"))[::-1]
    files = catalog_of(dataset).splits["train"].files
    moved_over(old, new.read_bytes())
    with pytest.raises(DataError, match=f"{old.name} has changed"):
        files.read(0)
    assert catalog_of(dataset).splits["train"].files.read(0) == OLD  # As the Dataset itself still has it.
