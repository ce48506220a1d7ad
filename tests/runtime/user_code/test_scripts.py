"""Code that workers cannot import, as that of a script or a notebook."""

import sys
from types import ModuleType

import pytest
from torch.utils.data import DataLoader

from lightning_fastload import DatasetDataModule, FastloadError

pytestmark = pytest.mark.usefixtures("shared_workers")

SCRIPT = """
import functools, os
import numpy as np

SCALE, OPENED, TABLE = 1, None, np.arange(100_000)

@functools.lru_cache(maxsize=5)
def fibonacci(number):
    return number if number < 2 else fibonacci(number - 1) + fibonacci(number - 2)

class Batch(list):
    def scaled(self):
        return [SCALE * each for each in self]

class Samples:
    def __init__(self, kind):
        self.kind = kind

    def __len__(self):
        return 4

    def __getitem__(self, index):
        if self.kind == "failing":
            raise KeyError("on this line")
        return {"cached": fibonacci(index + 3), "opened": OPENED, "table": int(TABLE[-1])}[self.kind]

class Tidy(Samples):
    def __del__(self):
        self.file.unlink(missing_ok=True)

def open_in_worker(worker):
    global OPENED
    OPENED = "opened"
"""


@pytest.fixture
def script(tmp_path, monkeypatch):
    (path := tmp_path / "train.py").write_text(SCRIPT)
    monkeypatch.setitem(sys.modules, "__main__", module := ModuleType("__main__"))
    exec(compile(SCRIPT, path, "exec"), vars(module))
    return module


def on_a_worker(source, collate_fn=list):
    return DatasetDataModule(source, collate_fn, num_workers=1, shuffle=False)


def test_cached_functions_come_along_and_a_batch_leaves_the_scripts_class_as_it_is(script):
    (batch,) = on_a_worker(script.Samples("cached"), script.Batch).train_dataloader()
    script.SCALE = 10
    assert (type(batch), batch.scaled()) == (script.Batch, [20, 30, 50, 80])


def test_a_traceback_shows_the_scripts_file_and_line(script):
    with pytest.raises(FastloadError, match=r'train\.py", line \d+, in __getitem__\s+raise KeyError\("on this line"\)'):
        list(on_a_worker(script.Samples("failing")).train_dataloader())


def test_a_global_that_worker_init_fn_sets_is_seen_although_another_split_came_later(script):
    train = DataLoader(script.Samples("opened"), 4, worker_init_fn=script.open_in_worker)
    data = on_a_worker({"train": train, "val": script.Samples("opened")})
    data.setup("fit")
    assert list(data.train_dataloader()) == [["opened"] * 4]


def test_a_global_array_outlasts_the_split_that_brought_it_last(script):
    val = [script.Samples("table")[0], script.Samples]
    data = on_a_worker({"train": script.Samples("table"), "val": val})
    data.setup("fit")
    val.pop()
    assert list(data.val_dataloader()) == [[99_999]]
    assert list(data.train_dataloader()) == [[99_999] * 4]


def test_dropping_a_copy_of_the_dataset_does_not_run_its_finaliser(script, tmp_path):
    dataset = script.Tidy("cached")
    dataset.file = tmp_path / "unpacked"
    dataset.file.touch()
    loader = on_a_worker(dataset).train_dataloader()
    for dataset.kind in ("cached", "table"):
        assert len(list(loader)) == 1
    assert dataset.file.exists()
