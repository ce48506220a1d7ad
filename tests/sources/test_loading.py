"""Each kind of source through a real DataModule and its worker processes."""

import io
import tarfile

import torch
from PIL import Image

from lightning_fastload import ImageDataModule, ImageRecipe


def picture(grey):
    buffer = io.BytesIO()
    Image.new("RGB", (8, 8), (grey,) * 3).save(buffer, "PNG")
    return buffer.getvalue()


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
