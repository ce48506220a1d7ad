import pytest
from PIL import Image

from tests.conftest import REAL_DATA
from tests.support.images import photo


@pytest.fixture(scope="session")
def pictures(tmp_path_factory):
    """Eight small JPEGs in two classes: real photos where those are at hand."""
    root, real = tmp_path_factory.mktemp("pictures"), sorted((REAL_DATA / "flowers").rglob("*.jpg"))[::37]
    for number in range(8):
        image = Image.open(real[number]).convert("RGB") if real else photo(300 - 20 * number, 150 + 20 * number, number)
        image.thumbnail((220 + 10 * number,) * 2)
        (root / "ab"[number % 2]).mkdir(exist_ok=True)
        image.save(root / "ab"[number % 2] / f"{number}.jpg", quality=92)
    return root
