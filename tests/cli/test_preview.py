from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from lightning_fastload import ImageRecipe
from lightning_fastload.cli.main import main
from lightning_fastload.vision.preview import label_of
from tests.support.images import load_all

CONFIG = Path(__file__).parents[2] / "examples" / "configs" / "image_compose.yaml"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_path_shows_the_very_pixels_of_each_view(photos):
    assert main(["preview", str(photos), "-n", "2", "--data.recipe=[{size: 40}, {size: 16}]"]) == 0
    recipe = [ImageRecipe(size, dtype="uint8") for size in (40, 16)]
    sheet, (large, small) = (
        np.asarray(Image.open("preview.png")),
        load_all(photos, recipe=recipe, batch_size=2)[0].images,
    )
    np.testing.assert_array_equal(sheet[26:66, 6:46], large[0].permute(1, 2, 0))
    np.testing.assert_array_equal(sheet[26:42, 52 + 172 : 68 + 172], small[1].permute(1, 2, 0))
    assert sheet[6:24, 6:46].min() < 100  # The caption.


def test_a_config_with_a_compose_needs_no_model(photos, capsys):
    assert main(["preview", "-c", str(CONFIG), "--data.source", str(photos), "--split", "val", "-o", "a.png"]) == 0
    assert "TrivialAugmentWide(interpolation=InterpolationMode.BILINEAR" in capsys.readouterr().out
    assert Image.open("a.png").size == (8 * 188, 2 * 214)


def test_the_data_may_have_a_config_of_its_own(photos):
    Path("configs").mkdir()
    Path("configs/run.yaml").write_text("data: data.yaml")
    Path("configs/data.yaml").write_text(
        f"class_path: lightning_fastload.ImageDataModule\ninit_args: {{source: {photos}}}"
    )
    assert main(["preview", "configs/run.yaml", "-n", "1", "--split", "validation"]) == 0
    assert Path("preview.png").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-o", "missing/a.png"], "Cannot write missing/a.png"),
        (["--split", "test"], "no test split"),
        (["-n", "0"], "--samples"),
        (["-c", "missing.yaml"], "Cannot read the config missing.yaml"),
    ],
)
def test_bad_arguments_are_named(photos, capsys, arguments, message):
    assert main(["preview", str(photos), *arguments]) == 1
    assert message in capsys.readouterr().err


def test_labels_of_every_kind():
    assert label_of(np.array(-1), "ab", "classes") == "(no label)"
    assert label_of(np.array([0.25, 0, 0.75]), "abc", "classes") == "c 75%, a 25%"
    assert label_of(np.array([1.0, 1.0]), "ab", "multilabel") == "a, b"
    assert label_of(np.array([-2.5]), ["age"], "regression") == "age -2.5"
