"""A backend from another package, really installed, keeps the same promises."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.contract.test_dataset import DatasetContract


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugin")
    source = shutil.copytree(Path(__file__).with_name("plugin"), folder / "source")
    install = ["pip", "install", "--quiet", "--no-index", "--no-build-isolation", "--target", folder / "site", source]
    subprocess.run([sys.executable, "-m", *install], check=True)
    return folder / "site"


class TestThirdPartyBackend(DatasetContract):
    @pytest.fixture
    def backend(self, site, monkeypatch):
        monkeypatch.syspath_prepend(site)
        return "inline"
