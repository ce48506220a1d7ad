"""The manual's snippets run, its links lead somewhere, and every YAML file parses."""

import re
from pathlib import Path

import lightning as L
import pytest
import yaml

import lightning_fastload
from lightning_fastload import ImageDataModule, ImageRecipe
from lightning_fastload.models.classifier import ImageClassifier
from lightning_fastload.models.graph_data import generate_graph, write_graph
from lightning_fastload.models.video import VideoClassifier
from lightning_fastload.models.video_data import write_motions
from tests.sources.helpers import parquet_bytes, picture, put, tar_bytes

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
NEEDS = {"graphs": [pytest.mark.dgl], "on-gpu": [pytest.mark.dali]}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def anchors(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)
    titles = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.fixture
def readers_project(photos, tmp_path, monkeypatch):
    """What the snippets take for granted: some data, a model, and the names that earlier pages import."""
    monkeypatch.chdir(tmp_path)
    for name, value in {"MAX_EPOCHS": "1", "DEVICES": "1", "ENABLE_PROGRESS_BAR": "False"}.items():
        monkeypatch.setenv(f"PL_TRAINER_{name}", value)
    tune, brief = lightning_fastload.tune, {"budget_s": 0.5, "num_workers": [0]}
    monkeypatch.setitem(vars(lightning_fastload), "tune", lambda *given, **options: tune(*given, **options | brief))
    Path("flowers").symlink_to(photos)
    data = ImageDataModule("flowers/", recipe=ImageRecipe(32), batch_size=8, num_workers=0)
    model = ImageClassifier(3, "test_resnet")
    names = {name: getattr(lightning_fastload, name) for name in lightning_fastload.__all__}
    names |= {"L": L, "data": data, "model": model, "train_step": lambda batch: model(batch[0]), "trainer": L.Trainer()}
    names |= {"train_loader": data.train_dataloader(), "val_loader": data.val_dataloader()}
    yield names
    for value in names.values():
        if isinstance(value, L.LightningDataModule):
            value.teardown()


@pytest.mark.parametrize(
    "page",
    [pytest.param(page, id=page.name, marks=NEEDS.get(page.stem, [])) for page in PAGES if blocks(page, "python")],
)
def test_python_snippets_run(page, readers_project):
    if page.stem == "graphs":
        write_graph(generate_graph(300), Path("cora"))
    elif page.stem == "data":
        put(Path("shards"), {"0.tar": tar_bytes({"1.png": picture(1), "1.txt": "Grey", "1.json": "{}"})})
    elif page.stem == "hugging-face":
        put(Path("beans/data"), {"train-00000-of-00001.parquet": parquet_bytes([picture(1)], {"label": ["a"]})})
    elif page.stem == "video":
        write_motions("kinetics", train=1, val=1)
        readers_project["model"] = VideoClassifier(len(list(Path("kinetics/train").iterdir())), model="test_resnet")
    for snippet in blocks(page, "python"):
        exec(compile(snippet, str(page), "exec"), readers_project)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


def test_all_yaml_parses():
    files = [path for folder in ("examples", "docker") for path in (ROOT / folder).rglob("*.y*ml")]
    for text in [*(path.read_text() for path in files), *(block for page in PAGES for block in blocks(page, "yaml"))]:
        assert isinstance(yaml.safe_load(text), dict)
