"""`extend` and `testing`, as another package meets them."""

import os
import subprocess
import sys
from pathlib import Path
from pkgutil import resolve_name

import pytest

from lightning_fastload import extend
from lightning_fastload.core import registry
from lightning_fastload.testing import live_children
from tests.support.programs import run

MANUAL = (Path(__file__).parents[2] / "docs" / "extending.md").read_text()
LOSES_A_SAMPLE = """
import pytest
from lightning_fastload import DatasetDataModule
from lightning_fastload.testing import LoaderContract

class TestIt(LoaderContract):
    @pytest.fixture
    def backend(self):
        return "cpu"

    @pytest.fixture
    def build(self):
        return lambda **options: DatasetDataModule(range(13), **options | {"num_workers": 0})

    def ids(self, batch):
        return batch.tolist()[1:]
"""


def python(*arguments, **options):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)


@pytest.mark.parametrize("name", extend.__all__)
def test_each_name_of_extend_exists_and_is_in_the_manual(name):
    assert getattr(extend, name)
    assert f"`{name}" in MANUAL


def test_neither_a_producers_imports_nor_listing_the_kinds_loads_a_heavy_library():
    finished = python(
        "-c",
        "import sys; from lightning_fastload.extend import Files, Job, Kind, Part, SourceFormat, uniforms;"
        "from lightning_fastload.core.registry import usable_kinds; usable_kinds(); print(*sys.modules)",
        check=True,
    )
    heavy = {"torch", "lightning", "numba", "PIL", "pandas", "pyarrow", "av", "dgl", "nvidia"}
    assert heavy & set(finished.stdout.split()) == set()


@pytest.mark.parametrize("name", registry.KINDS.built_in)
def test_a_kinds_datamodule_goes_by_its_name(name):
    assert resolve_name(registry.load_kind(name).datamodule).kind == name


def test_a_broken_promise_fails_with_the_values_compared(tmp_path):
    (tmp_path / "test_it.py").write_text(LOSES_A_SAMPLE)
    code, output = run("pytest", "-p", "no:cacheprovider", tmp_path, "-k", "drop_last")
    assert code == 1
    assert "assert [3, 3, 3] == [4, 4, 4]" in output


def test_without_pytest_the_suite_says_how_to_get_it():
    finished = python("-c", "import sys; sys.modules['pytest'] = None; import lightning_fastload.testing")
    assert finished.stderr.endswith("lightning_fastload.testing needs pytest. Run `pip install pytest`.\n")


def test_a_child_that_nobody_has_waited_for_counts_as_left_behind():
    with subprocess.Popen(["true"]) as child:
        os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
        assert child.pid in live_children()
    assert child.pid not in live_children()
