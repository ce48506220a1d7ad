"""A checkpoint of each format version resumes onto the batches that its own release would have made.

Never rewrite a stored sample. `python -m tests.runtime.lightning.test_stored_checkpoints` adds a new version's.
"""

import json
import random
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from PIL import Image

from lightning_fastload import DatasetDataModule, FastloadWarning, ImageDataModule, ImageRecipe
from lightning_fastload.runtime.state import FORMAT_VERSION
from tests.support.trainers import Recorder, quiet_trainer

STORED = Path(__file__).parent / "stored"
VERSIONS = range(1, FORMAT_VERSION + 1)
SAVED_AFTER = 2
AUGMENTED = {"auto_augment": "rand-m9-mstd0.5", "re_prob": 0.5, "re_mode": "pixel", "mixup": 0.8, "cutmix": 1.0}


class Draws:
    def __len__(self):
        return 12

    def __getitem__(self, index):
        return index, random.random()


def images(folder, recipe, **options):
    y, x = np.mgrid[:40, :48]
    for number in range(15):
        (path := folder / ("cat", "dog", "owl")[number % 3] / f"{number}.png").parent.mkdir(exist_ok=True)
        Image.fromarray(np.dstack([5 * x, 6 * y, x + y + 11 * number]).astype(np.uint8)).save(path)
    recipe = ImageRecipe(6, mean=(0, 0, 0), std=(1, 1, 1), **recipe)
    return ImageDataModule(folder, recipe=recipe, batch_size=4, num_workers=0, seed=7, **options)


RUNS = {
    "cropped": lambda folder: images(folder, {"vflip": 0.5, "color_jitter": 0.4}, val_split=0.2),
    "augmented": lambda folder: images(folder, AUGMENTED, sample_weights="balanced", repeats=2),
    "dataset": lambda folder: DatasetDataModule(Draws(), batch_size=4, num_workers=0, seed=7),
}


def note(batch):
    if isinstance(batch, list):
        return {"ids": batch[0].tolist(), "exact": batch[1].tolist()}
    levels = (255 * batch.images[..., ::2, ::2]).round().int().flatten()
    return {"ids": batch.ids.tolist(), "exact": batch.targets.flatten().tolist(), "levels": levels.tolist()}


def fit(name, folder, checkpoint=None, **options):
    model = Recorder(note)
    with warnings.catch_warnings():
        warnings.simplefilter("error", FastloadWarning)
        trainer = quiet_trainer(max_epochs=2, limit_val_batches=0, **options)
        trainer.fit(model, datamodule=RUNS[name](folder), ckpt_path=checkpoint, weights_only=True)
    return model.seen["train"]


@pytest.mark.parametrize("name", RUNS)
@pytest.mark.parametrize("version", VERSIONS)
def test_a_stored_checkpoint_resumes_exactly(version, name, tmp_path):
    expected = json.loads((STORED / f"v{version}" / f"{name}.json").read_text())
    resumed = fit(name, tmp_path, STORED / f"v{version}" / f"{name}.ckpt")
    assert [batch["ids"] for batch in resumed] == [batch["ids"] for batch in expected]
    for ours, theirs in zip(resumed, expected, strict=True):
        assert ours["exact"] == pytest.approx(theirs["exact"], abs=1e-6)
        assert ours.get("levels", []) == pytest.approx(theirs.get("levels", []), abs=2)


def test_a_loaders_first_state_format_still_loads(tmp_path):
    loader = RUNS["dataset"](tmp_path).train_dataloader()
    loader.load_state_dict({"version": 1, "epoch": 0, "step": SAVED_AFTER})
    assert [note(batch) for batch in loader] == json.loads((STORED / "v1" / "dataset.json").read_text())[:1]


def write_samples():
    (target := STORED / f"v{FORMAT_VERSION}").mkdir(parents=True)
    for name in RUNS:
        with tempfile.TemporaryDirectory() as data, tempfile.TemporaryDirectory() as saved:
            saver = ModelCheckpoint(saved, "{step}", every_n_train_steps=SAVED_AFTER, save_top_k=-1)
            whole = fit(name, Path(data), callbacks=[saver], enable_checkpointing=True)
            checkpoint = torch.load(Path(saved, f"step={SAVED_AFTER}.ckpt"), weights_only=True)
        torch.save(checkpoint | {"callbacks": {}}, target / f"{name}.ckpt")  # The saver's state names its folder.
        (target / f"{name}.json").write_text(json.dumps(whole[SAVED_AFTER:]) + "\n")


if __name__ == "__main__":
    write_samples()
