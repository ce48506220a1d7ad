"""Options in any container, and DataModules that come back from checkpoints."""

import random
from collections import UserDict, UserList
from pathlib import Path
from types import MappingProxyType

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

from lightning_fastload import (
    DatasetDataModule,
    FastloadError,
    GraphDataModule,
    ImageCache,
    ImageDataModule,
    ImageRecipe,
    Manifest,
    VideoDataModule,
)
from lightning_fastload.models.classifier import ImageClassifier
from lightning_fastload.models.graph_data import generate_graph, write_graph
from lightning_fastload.runtime.lightning.plain import Vocabulary
from lightning_fastload.testing import digest
from tests.support.trainers import Recorder, quiet_trainer

STORED = Path(__file__).parent / "stored" / "v1" / "options.ckpt"


def saved(data, folder, model=None):
    trainer = quiet_trainer(max_steps=1, limit_val_batches=0)
    trainer.fit(model or Recorder(len), datamodule=data)
    trainer.save_checkpoint(folder / "last.ckpt")
    return folder / "last.ckpt"


def first_batch(data):
    loader = data.train_dataloader()
    loader.set_epoch(0)
    return next(iter(loader))


def pixels(data):
    images = first_batch(data)[0]
    return digest(images if isinstance(images, list) else [images])


def test_a_checkpoint_gives_the_same_datamodule_and_pickles_no_class(photos, tmp_path):
    table = tmp_path / "files.csv"
    table.write_text("file,kind\n" + "".join(f"{file},{file.parent.name}\n" for file in photos.glob("train/*/*")))
    data = ImageDataModule(
        {"train": Manifest(table, path_column="file", label_columns="kind"), "val": photos / "val"},
        recipe=ImageRecipe((16, 24), color_jitter=0.3),
        cache=ImageCache("tiled", tmp_path / "cache"),
        sample_weights=np.arange(22.0),
        batch_size=np.int64(5),
        device=torch.device("cpu"),
        num_workers=0,
        seed=7,
    )
    path = saved(data, tmp_path)
    assert not torch.serialization.get_unsafe_globals_in_checkpoint(path)
    assert b"ImageRecipe\n" not in path.read_bytes()  # As pickle names a class.
    loaded = ImageDataModule.load_from_checkpoint(path, weights_only=True)
    assert (loaded.recipe, loaded.cache.folder, loaded.seed) == (data.recipe, data.cache.folder, 7)
    assert pixels(loaded) == pixels(data)
    assert ImageDataModule.load_from_checkpoint(path, batch_size=3).batch_size == 3


def test_graphs_and_videos_come_back_too(photos, tmp_path):
    folder = write_graph(generate_graph(60), tmp_path / "graph")
    data = GraphDataModule(folder, (3, 2), batch_format="pyg", split={"train": np.arange(9)}, num_workers=0)
    loaded = GraphDataModule.load_from_checkpoint(saved(data, tmp_path))
    assert torch.equal(first_batch(loaded).n_id, first_batch(data).n_id)
    video = VideoDataModule(**VideoDataModule(photos, frames=3, recipe=ImageRecipe(8)).hparams)
    assert (video.frames, video.recipe.size, video.batch_size) == (3, 8, 8)


@pytest.mark.parametrize("library", [v1, v2], ids=["v1", "v2"])
def test_torchvisions_transforms_are_rebuilt_exactly(library):
    steps = [
        library.RandomCrop(30, padding=(1, 2, 3, 4), fill=9),
        library.RandomResizedCrop(20, interpolation=library.InterpolationMode.BICUBIC),
        library.RandomApply([library.ColorJitter(0.4, 0.3, hue=0.1), library.GaussianBlur(3)], p=0.8),
        library.RandomChoice([library.RandAugment(), library.RandomRotation(20), library.AutoAugment()], p=[1, 2, 3]),
        library.PILToTensor(),
        v2.ToDtype(torch.float32, scale=True),
        library.Normalize((0.1, 0.2, 0.3), (1, 2, 3)),
        library.RandomErasing(1.0, value="random"),
    ]
    vocabulary = Vocabulary((), ImageDataModule.option_libraries)
    views = [library.Compose(steps), library.Compose(steps[1:])]
    rebuilt = vocabulary.from_plain(vocabulary.to_plain(views))
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (40, 40, 3), np.uint8))

    def results(composes):
        torch.manual_seed(0)
        random.seed(0)
        return torch.stack([compose(image) for compose in composes for _ in range(8)])

    assert torch.equal(results(rebuilt), results(views))
    by_type = v2.Pad(2, fill={tv_tensors.Mask: 255, "others": 0})
    assert vocabulary.from_plain(vocabulary.to_plain(by_type)).fill == by_type.fill


def test_a_compose_comes_back_from_a_checkpoint(photos, tmp_path):
    compose = v2.Compose([v2.RandomResizedCrop(16), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])
    other = v1.Compose([v1.RandomResizedCrop(8), v1.RandomApply([v1.ColorJitter(0.4)]), v1.ToTensor()])
    for recipe in (compose, [compose, other, ImageRecipe(12)]):
        path = saved(data := ImageDataModule(photos, recipe=recipe, num_workers=0), tmp_path)
        assert not torch.serialization.get_unsafe_globals_in_checkpoint(path)
        assert pixels(ImageDataModule.load_from_checkpoint(path)) == pixels(data)


def test_a_dataloader_is_given_again_and_keeps_its_own_settings(tmp_path):
    loader = DataLoader(range(9), batch_size=3, collate_fn=lambda samples: samples)
    path = saved(DatasetDataModule({"train": loader}, num_workers=0, seed=4), tmp_path)
    loaded = DatasetDataModule.load_from_checkpoint(path, source={"train": loader}, weights_only=True)
    assert (loaded.seed, first_batch(loaded)) == (4, [0, 1, 2])


def test_what_cannot_be_stored_is_asked_for(photos, tmp_path):
    texts = ["private"] * 4
    path = saved(DatasetDataModule(texts, batch_size=2, num_workers=0), tmp_path)
    assert b"private" not in path.read_bytes()
    with pytest.raises(FastloadError, match=r"not hold source, which was a list.*\(path, source=\.\.\.\)"):
        DatasetDataModule.load_from_checkpoint(path)
    assert DatasetDataModule.load_from_checkpoint(path, source=texts).batch_size == 2
    for name, value, was in [
        ("transform", v2.Compose([v2.Lambda(abs)]), "a function"),
        ("sample_weights", np.ones(100_001), "more than 100,000 values"),
        ("source", "s3://me:secret@bucket/photos", "a URL that may hold a secret"),
    ]:
        with pytest.raises(FastloadError, match=f"not hold {name}, which was {was}"):
            ImageDataModule(**ImageDataModule(**{"source": photos, name: value}).hparams)


@pytest.mark.parametrize(
    "path", ["collections.OrderedDict", "torchvision.transforms.functional", "torchvision.transforms.v2.Any"]
)
def test_no_other_class_is_built(photos, path):
    with pytest.raises(FastloadError, match="transform must be callable"):
        ImageDataModule(photos, transform={"class_path": path})


def test_a_users_constructor_keeps_its_arguments_and_their_recipe_loads_safely(photos, tmp_path):
    class Own(ImageDataModule):
        def __init__(self, config, recipe):
            super().__init__(config.root, recipe=recipe, num_workers=0)
            self.save_hyperparameters("recipe")

    config = OmegaConf.create({"root": str(photos)})
    data = Own(config, ImageRecipe(16))
    assert dict(data.hparams) == {"recipe": ImageRecipe(16)}
    assert Own.load_from_checkpoint(saved(data, tmp_path), weights_only=True, config=config).recipe.size == 16


def test_options_as_hydra_and_others_pass_them(photos, tmp_path):
    options = {
        "source": {"train": str(photos / "train"), "val": str(photos / "val")},
        "recipe": {"size": [16, "${batch_size}"], "mean": [0.5, 0.5, 0.5]},
        "cache": {"format": "tiled", "dir": str(tmp_path / "cache")},
        "classes": ["owl", "dog", "cat"],
        "batch_size": 8,
        "num_workers": 0,
    }
    data = ImageDataModule(**OmegaConf.create(options))
    assert (first_batch(data).images.shape, data.classes) == ((8, 3, 16, 8), ["owl", "dog", "cat"])
    other = options | {"recipe": MappingProxyType({"size": UserList([16, 8]), "mean": (0.5,) * 3})}
    assert pixels(ImageDataModule(**other | {"source": UserDict(options["source"])})) == pixels(data)

    model = ImageClassifier(3, "test_resnet", model_options=OmegaConf.create({"drop_rate": 0.1}))
    assert not torch.serialization.get_unsafe_globals_in_checkpoint(saved(data, tmp_path, model))


def test_a_dataset_that_is_a_sequence_is_not_read():
    class Lazy(UserList):
        def __getitem__(self, index):
            raise AssertionError

    dataset = Lazy([0])
    assert DatasetDataModule({"train": dataset}).make_task("train").dataset is dataset


def test_the_options_are_not_logged_so_a_model_may_share_their_names(tmp_path):
    class Sized(Recorder):
        def __init__(self, batch_size):
            super().__init__(len)
            self.save_hyperparameters()

    trainer = quiet_trainer(max_steps=1, logger=True, default_root_dir=tmp_path)
    trainer.fit(Sized(9), datamodule=DatasetDataModule(range(4), batch_size=2, num_workers=0))
    assert next(tmp_path.rglob("hparams.yaml")).read_text() == "batch_size: 9\n"


def test_options_of_version_1_load_and_later_ones_are_refused(photos):
    data = ImageDataModule.load_from_checkpoint(STORED, source=photos, weights_only=True)
    assert (data.recipe, data.batch_size) == (ImageRecipe(16, mean=(0.5, 0.5, 0.5)), 4)
    assert data.eval_transform(Image.new("RGB", (9, 9))).shape == (3, 10, 12)
    with pytest.raises(FastloadError, match=r"version 2.*Upgrade"):
        ImageDataModule(photos, _version=2)
