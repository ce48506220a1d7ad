"""The manual's snippets run, its links lead somewhere, and every YAML file parses."""

import inspect
import re
from pathlib import Path

import lightning as L
import pytest
import torch
import yaml
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import lightning_fastload
from lightning_fastload import ImageDataModule, ImageRecipe
from lightning_fastload.models.classifier import ImageClassifier
from lightning_fastload.models.dense_data import write_scenes
from lightning_fastload.models.graph_data import generate_graph, write_graph
from lightning_fastload.models.video import VideoClassifier
from lightning_fastload.models.video_data import write_motions
from tests.dense.samples import coco_of, write_coco
from tests.sources.helpers import parquet_bytes, picture, put, tar_bytes

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "CHANGELOG.md"]
MOVING_OVER = ROOT / "docs" / "migrating.md"
NEEDS = {"graphs": [pytest.mark.dgl], "on-gpu": [pytest.mark.dali]}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def anchors(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)
    titles = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


def on_thumbnails(model):
    """The snippets load pictures of full size, on which even this model would take most of the time."""
    model.network.register_forward_pre_hook(lambda _, inputs: torch.nn.functional.interpolate(*inputs, 32))
    return model


@pytest.fixture
def readers_project(photos, tmp_path, monkeypatch, shared_workers):
    """What the snippets take for granted: some data, a model, and the names that earlier pages import."""
    monkeypatch.chdir(tmp_path)
    for name, value in {"MAX_EPOCHS": "1", "DEVICES": "1", "ENABLE_PROGRESS_BAR": "False"}.items():
        monkeypatch.setenv(f"PL_TRAINER_{name}", value)
    tune, brief = lightning_fastload.tune, {"budget_s": 0.5, "num_workers": [0]}
    monkeypatch.setitem(vars(lightning_fastload), "tune", lambda *given, **options: tune(*given, **options | brief))
    Path("flowers").symlink_to(photos)
    data = ImageDataModule("flowers/", recipe=ImageRecipe(32), batch_size=8, num_workers=0)
    model = on_thumbnails(ImageClassifier(3, "test_resnet"))
    names = {name: getattr(lightning_fastload, name) for name in lightning_fastload.__all__}
    names |= {"L": L, "data": data, "model": model, "train_step": lambda batch: model(batch[0]), "trainer": L.Trainer()}
    names["train_transform"] = steps = v2.Compose(
        [v2.RandomResizedCrop(32), v2.ToImage(), v2.ToDtype(torch.float32, True)]
    )
    names |= {f"{split}_loader": DataLoader(ImageFolder(photos / split, steps), 8) for split in ("train", "val")}
    yield names
    for value in names.values():
        if isinstance(value, L.LightningDataModule):
            value.teardown()


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=NEEDS.get(page.stem, []))
        for page in PAGES
        if blocks(page, "python") and page != MOVING_OVER
    ],
)
def test_python_snippets_run(page, readers_project):
    if page.stem in ("graphs", "graph-links"):
        write_graph(generate_graph(300), Path("cora"))
    elif page.stem == "data":
        put(Path("shards"), {"0.tar": tar_bytes({"1.png": picture(1), "1.txt": "Grey", "1.json": "{}"})})
    elif page.stem == "hugging-face":
        put(Path("beans/data"), {"train-00000-of-00001.parquet": parquet_bytes([picture(1)], {"label": ["a"]})})
    elif page.stem == "segmentation-detection":
        write_scenes("scenes", train=8, val=1)
    elif page.stem == "video":
        write_motions("kinetics", train=1, val=1)
        classes = len(list(Path("kinetics/train").iterdir()))
        readers_project["model"] = on_thumbnails(VideoClassifier(classes, model="test_resnet"))
    for snippet in blocks(page, "python"):
        exec(compile(snippet, str(page), "exec"), readers_project)


def shape_of(batch):
    """Of its first images, or of its nodes' features."""
    if hasattr(batch, "x"):
        return batch.x.shape[1:]
    first = batch["image"] if isinstance(batch, dict) else batch[0]
    return first.shape if torch.is_tensor(first) else (len(first), first[0].ndim)


def test_moving_over_gives_batches_like_those_before(readers_project):
    write_coco(Path("coco"), coco_of() | {"images": [each for each in coco_of()["images"] if each["id"] != 20]})
    features = {"image": {"_type": "Image"}, "label": {"_type": "ClassLabel", "names": ["a", "b"]}}
    put(Path("beans/data"), {"train-0.parquet": parquet_bytes([picture(1)] * 8, {"label": [0, 1] * 4}, features)})
    members = {
        f"{row}.{suffix}": each for row in range(4) for suffix, each in (("jpg", picture(1, "JPEG")), ("cls", "1"))
    }
    put(Path("shards"), {f"train-{number}.tar": tar_bytes(members) for number in range(2)})
    for snippet in blocks(MOVING_OVER, "python"):
        exec(compile(snippet, str(MOVING_OVER), "exec"), readers_project)
        before, after = readers_project["before"], readers_project["after"]
        # PyG's loader samples only with a compiled library that is not on PyPI.
        theirs = before.data if "NeighborLoader" in snippet else next(iter(before))
        assert shape_of(next(iter(after.train_dataloader()))) == shape_of(theirs), snippet
        after.teardown()


def test_the_reference_has_every_name_and_option():
    reference = "".join((ROOT / "docs" / name).read_text() for name in ("reference.md", "graphs.md"))
    names = set(lightning_fastload.__all__)
    for kind in (
        getattr(lightning_fastload, name) for name in lightning_fastload.__all__ if name.endswith("DataModule")
    ):
        ours = (base for base in kind.__mro__ if base.__module__.startswith("lightning_fastload"))
        names.update(*(inspect.signature(base.__init__).parameters for base in ours if "__init__" in vars(base)))
    assert {name for name in names if f"`{name}`" not in reference} <= {"self", "options"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in PAGES[0].read_text()] == []


def test_all_yaml_parses():
    files = [path for folder in ("examples", "docker") for path in (ROOT / folder).rglob("*.y*ml")]
    for text in [*(path.read_text() for path in files), *(block for page in PAGES for block in blocks(page, "yaml"))]:
        assert isinstance(yaml.safe_load(text), dict)
