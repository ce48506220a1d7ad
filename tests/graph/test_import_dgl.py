"""`import_dgl` changes a process for good, so these tests start fresh ones."""

import importlib.util
import sys
from importlib.metadata import requires
from pathlib import Path
from types import ModuleType

import pytest
from packaging.requirements import Requirement

from lightning_fastload import FastloadError, import_dgl
from tests.support import programs

HEALTHY = """
from types import SimpleNamespace
from . import graphbolt
__version__, dataloading, backend = "9.0", None, SimpleNamespace(backend_name="pytorch")
DGLGraph = SimpleNamespace(adj_tensors=None)
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.delenv("DGLBACKEND", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))

    def run(code):
        (script := tmp_path / "script.py").write_text(code)
        assert programs.run(script)[0] == 0

    return run


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Puts a package of that name first on the path, for the releases that cannot be installed beside the real one."""

    def is_dgl(name):
        return name.partition(".")[0] == "dgl"

    def install(source, graphbolt=""):
        (tmp_path / "dgl").mkdir()
        (tmp_path / "dgl" / "__init__.py").write_text(source)
        (tmp_path / "dgl" / "graphbolt.py").write_text(graphbolt)
        monkeypatch.syspath_prepend(tmp_path)

    for name in list(filter(is_dgl, sys.modules)):
        monkeypatch.delitem(sys.modules, name)
    finders = list(sys.meta_path)
    yield install
    for name in list(filter(is_dgl, sys.modules)):
        del sys.modules[name]
    assert sys.meta_path == finders


@pytest.mark.dgl
def test_real_dgl_trains_also_after_a_failed_import_and_no_file_changes(run):
    def files():
        package = Path(importlib.util.find_spec("dgl").origin).parent
        return {path: path.stat().st_mtime_ns for path in package.rglob("*.*") if path.suffix != ".pyc"}

    before = files()
    run(
        """
import contextlib, os, torch
from lightning_fastload import import_dgl
with contextlib.suppress(Exception):
    import dgl
assert import_dgl() is import_dgl() and "DGLBACKEND" not in os.environ
import dgl, dgl.function, dgl.nn
graph, layer = dgl.rand_graph(20, 90), dgl.nn.SAGEConv(3, 2, "mean")
sampler = dgl.dataloading.NeighborSampler([2])
for inputs, _, (block,) in dgl.dataloading.DataLoader(graph, torch.arange(20), sampler, batch_size=10):
    layer(block, torch.ones(len(inputs), 3)).sum().backward()
assert layer.fc_neigh.weight.grad.any()
"""
    )
    assert files() == before


def test_a_dgl_that_imports_by_itself_keeps_its_graphbolt(install):
    install(HEALTHY, graphbolt="ItemSet = 1")
    assert import_dgl().graphbolt.ItemSet == 1
    assert type(sys.modules["dgl.graphbolt"]) is ModuleType


def test_a_graphbolt_that_fails_is_left_out_and_says_so(install):
    install(HEALTHY, graphbolt="raise FileNotFoundError")
    with pytest.raises(AttributeError, match="GraphBolt does not load beside torch"):
        _ = import_dgl().graphbolt.ItemSet


@pytest.mark.parametrize(
    ("source", "cause"),
    [("raise OSError('no libcudart.so.11')", "no libcudart"), ("__version__ = '0.1.3'", r"DGL 0\.1\.3 .* is too old")],
)
def test_a_failure_names_its_cause_and_the_versions_that_work(install, source, cause):
    install(source)
    with pytest.raises(FastloadError, match=rf"{cause}.*DGL 2\.1\.0 from PyPI works.*Python 3\.10 to 3\.12"):
        import_dgl()


def test_graphs_train_with_neither_dgl_nor_pyg(run):
    run(
        """
import sys
sys.modules.update(dgl=None, torch_geometric=None)
import lightning, pytest
from lightning_fastload import FastloadError, GraphDataModule
from lightning_fastload.models.graph import GraphSage
from lightning_fastload.models.graph_data import generate_graph
for backend in ("cpu", "torch-gpu"):
    data = GraphDataModule(generate_graph(200), backend=backend, batch_format="pyg", device="cpu")
    lightning.Trainer(accelerator="cpu", fast_dev_run=True).fit(model := GraphSage(32, 6), data)
assert model.infer(data).shape == (200, 6)
with pytest.raises(FastloadError, match='DGL is not installed.*batch_format="pyg" needs no DGL'):
    GraphDataModule(generate_graph(200)).setup("fit")
"""
    )


@pytest.mark.parametrize(("python", "expected"), [("3.12", {"dgl", "pydantic"}), ("3.13", set())])
def test_the_extra_installs_dgl_only_where_it_works(python, expected):
    declared = [Requirement(each) for each in requires("lightning-fastload") if 'extra == "dgl"' in each]
    chosen = [each for each in declared if each.marker.evaluate({"extra": "dgl", "python_version": python})]
    assert {each.name for each in chosen} >= expected
    assert bool(chosen) == bool(expected)
    assert not any(each.specifier.contains("0.1.3") for each in declared if each.name == "dgl")
