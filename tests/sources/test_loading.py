"""Each kind of source through a real DataModule and its worker processes."""

import io
import tarfile

import pytest
import torch

from lightning_fastload import ImageDataModule, ImageRecipe
from tests.sources.helpers import picture


def everything_about(root):
    return {path: (path.stat().st_size, path.stat().st_ctime_ns) for path in (root, *root.rglob("*"))}


def test_local_sources_are_never_written_to(tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        for name in "ab":
            (tmp_path / "set" / name).mkdir(parents=True)
            (tmp_path / "set" / name / "1.png").write_bytes(picture(50))
            archive.add(tmp_path / "set" / name / "1.png", f"{name}.png")
    (tmp_path / "m.csv").write_text("path,label\nset/a/1.png,a\n" + "set/b/1.png,b\n" + "\n" * (1 << 20))
    before = everything_about(tmp_path)
    for source in ("set", "a.tar", "m.csv") * 2:
        data = ImageDataModule(tmp_path / source, backend="pytorch", num_workers=0, recipe=ImageRecipe(size=8))
        data.setup("fit")
        assert [len(batch.ids) for batch in data.train_dataloader()] == [2]
        data.teardown("fit")
    assert everything_about(tmp_path) == before


@pytest.mark.parametrize("as_yaml", [False, True])
def test_one_new_picture_is_predicted_on_with_the_training_settings(tmp_path, as_yaml):
    (tmp_path / "1.png").write_bytes(picture(50))
    (tmp_path / "m.txt").write_text("1.png\n")
    source = {"path": str(tmp_path / "m.txt")} if as_yaml else tmp_path
    data = ImageDataModule(source, backend="pytorch", num_workers=0, val_split=0.1)
    data.setup("predict")
    assert [list(batch.paths) for batch in data.predict_dataloader()] == [[str(tmp_path / "1.png")]]
    data.teardown("predict")


def test_workers_load_the_same_batch_from_every_source(s3, tmp_path):
    pictures = {f"{number // 3}/{number}.png": picture(10 * number) for number in range(6)}
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        for name, content in pictures.items():
            for member, data in ((name, content), (name.replace(".png", ".cls"), name[0].encode())):
                info = tarfile.TarInfo(member)
                info.size = len(data)
                archive.addfile(info, io.BytesIO(data))
    s3.put({f"set/{name}": content for name, content in pictures.items()})
    rows = "".join(f"set/{name} {name[0]}\n" for name in pictures)
    url = s3.put({"a.tar": (tmp_path / "a.tar").read_bytes(), "m.txt": rows})
    sources = {"train": f"{url}/set", "val": f"{url}/m.txt", "test": f"{url}/a.tar", "predict": tmp_path / "a.tar"}
    data = ImageDataModule(
        sources, backend="cpu", num_workers=1, shuffle=False, recipe=ImageRecipe(size=8, dtype="uint8")
    )
    for stage, splits in (("fit", ["train", "val"]), ("test", ["test"]), ("predict", ["predict"])):
        data.setup(stage)
        try:
            for split in splits:
                (batch,) = getattr(data, f"{split}_dataloader")()
                assert torch.equal(batch.images[:, 0, 4, 4], torch.arange(0, 60, 10, dtype=torch.uint8))
                assert batch.targets.tolist() == ([-1] * 6 if split == "predict" else [0, 0, 0, 1, 1, 1])
        finally:
            data.teardown(stage)
