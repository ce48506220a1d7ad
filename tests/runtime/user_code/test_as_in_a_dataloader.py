"""A Dataset does in our workers what it does in a DataLoader's."""

import ctypes
import mmap
import multiprocessing
import os
import random
import sqlite3
import threading
import warnings
import zipfile
from contextlib import closing
from functools import cached_property
from itertools import chain
from multiprocessing.shared_memory import SharedMemory

import numpy as np
import pytest
import torch
from PIL import Image, ImageFile, PngImagePlugin
from torch.utils.data import ConcatDataset, DataLoader, StackDataset, Subset, default_collate, get_worker_info

from lightning_fastload import FastloadError, FastloadWarning, import_dgl
from lightning_fastload.core.planning.batchers import Deal, FixedSize
from lightning_fastload.core.planning.orders import Sequential
from lightning_fastload.core.planning.plan import Plan
from lightning_fastload.dataset.backends.cpu import CpuBackend
from lightning_fastload.dataset.backends.pytorch import PytorchBackend
from lightning_fastload.dataset.task import DatasetTask
from lightning_fastload.runtime.settings import Settings
from tests.support import datasets

SCALE, OPTIONS, NOTHING = 1, {"offset": 0}, object()
OWN_GENERATOR = np.random.default_rng(99)


@pytest.fixture
def pool(shared_workers):
    with closing(Settings.for_host(2)) as settings:
        yield settings


def passes(settings, dataset, collate_fn=list, batch_size=2, epochs=1, backend=CpuBackend, **options):
    plan = Plan(Sequential(len(dataset)), FixedSize(batch_size), Deal(training=True))
    with closing(backend(DatasetTask(dataset, collate_fn, **options), settings)) as running:
        running.start()
        for produced in running.run(chain.from_iterable(map(plan.batches, range(epochs)))):
            yield produced.payload


def samples(settings, dataset, **options):
    return list(chain.from_iterable(passes(settings, dataset, **options)))


class Calls:
    """Each sample is `function(self, index)`."""

    def __init__(self, function, size=4, **attributes):
        vars(self).update(attributes, function=function, size=size)

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return self.function(self, index)


class Batched(Calls):
    def __getitems__(self, indices):
        return [(index, len(indices)) for index in indices]


@pytest.mark.parametrize("wrap", [lambda each: each, lambda each: Subset(StackDataset(each, range(5)), [4, 1, 0])])
def test_getitems_fetches_whole_batches(pool, wrap):
    dataset = wrap(Batched(None, 5))
    assert list(passes(pool, dataset)) == list(DataLoader(dataset, 2, collate_fn=list))


def test_worker_info_is_that_of_the_split_and_collation_needs_no_dev_shm(pool):
    def collate(rows):
        info = get_worker_info()
        return info.dataset.name, info.id, info.num_workers, info.dataset.seed, default_collate(rows).is_shared()

    def note_seed(worker):
        get_worker_info().dataset.seed = torch.initial_seed(), get_worker_info().seed

    splits = (Calls(lambda *_: torch.ones(2), 16, name=name) for name in "ab")
    pairs = list(zip(*(passes(pool, each, collate, worker_init_fn=note_seed) for each in splits), strict=True))
    for name, seen in zip("ab", zip(*pairs, strict=True), strict=True):
        assert {(*each[:3], each[4]) for each in seen} == {(name, 0, 2, False), (name, 1, 2, False)}
        seeds = {each[1]: each[3] for each in seen}
        assert seeds[0] != seeds[1]
        assert all(initial == told for initial, told in seeds.values())


SHARED = {
    "tensor": lambda path: torch.zeros(9).share_memory_()[3:],
    "parameter": lambda path: torch.nn.Parameter(torch.zeros(2), requires_grad=False).share_memory_(),
    "array over a tensor": lambda path: torch.zeros(2).share_memory_().numpy(),
    "memmap": lambda path: np.memmap(path, np.int32, "w+", 8200, (5,))[1:],
    "tensor over a memmap": lambda path: torch.from_numpy(np.memmap(path, np.int32, "w+", shape=(2,))),
    "RawArray": lambda path: multiprocessing.RawArray(ctypes.c_int, 2),
    "array over an Array": lambda path: np.ctypeslib.as_array(multiprocessing.Array("f", 2).get_obj()),
}


def echo(self, index):
    """Answers the first cell, and leaves it in the second."""
    self.cells[1] = self.cells[0]
    return int(self.cells[0])


def assert_each_pass_sees_the_latest(settings, dataset, cells, **options):
    batches = passes(settings, dataset, epochs=3, **options)
    for epoch in range(1, 4):
        cells[0] = epoch
        assert next(batches) + next(batches) == [epoch] * 4
        assert cells[1] == epoch


@pytest.mark.parametrize("name", SHARED)
def test_shared_memory_is_shared_both_ways_and_no_pass_begins_early(pool, name, tmp_path):
    cells = SHARED[name](tmp_path / "cells")
    assert_each_pass_sees_the_latest(pool, Calls(echo, cells=cells), cells)


def test_so_it_is_on_torchs_workers_and_with_a_manager_a_value_or_a_named_block(pool):
    cells = torch.zeros(2).share_memory_()
    assert_each_pass_sees_the_latest(pool, Calls(echo, cells=cells), cells, backend=PytorchBackend)
    with multiprocessing.Manager() as manager:
        assert_each_pass_sees_the_latest(pool, Calls(echo, cells=(cells := manager.list([0, 0]))), cells)
    with pytest.warns(FastloadWarning, match="`dataset.cells`.* not its lock"):
        assert_each_pass_sees_the_latest(pool, Calls(echo, cells=(cells := multiprocessing.Array("i", 2))), cells)
    block = SharedMemory(create=True, size=2)
    try:
        dataset = Calls(lambda self, _: echo(Calls(None, cells=self.block.buf), 0), block=block)
        assert_each_pass_sees_the_latest(pool, dataset, block.buf)
    finally:
        block.unlink()


def test_memory_that_only_a_fork_could_share_gets_a_warning(pool):
    with pytest.warns(FastloadWarning, match="`dataset.cells` lies in shared memory that only a fork can reach"):
        assert samples(pool, Calls(echo, cells=np.frombuffer(mmap.mmap(-1, 2), np.uint8))) == [0] * 4


class Invented(ImageFile.ImageFile):
    format = "INVENTED"

    def _open(self):
        self._size, self._mode = (3, 5), "L"


def read_switches(self, index):
    with warnings.catch_warnings(record=True) as caught:
        warnings.warn("hush", stacklevel=1)
    pillow = ImageFile.LOAD_TRUNCATED_IMAGES, Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK
    with Image.open("picture") as picture:
        return *pillow, picture.size, torch.ones(1).dtype, np.geterr()["divide"], os.environ["FLAVOUR"], len(caught)


def test_the_scripts_switches_reach_the_workers_also_if_it_sets_them_late(pool, monkeypatch, tmp_path):
    assert samples(pool, [0]) == [0]
    Image.init()
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", None)
    monkeypatch.setattr(PngImagePlugin, "MAX_TEXT_CHUNK", 7)
    monkeypatch.setattr(Image, "ID", [*Image.ID, "INVENTED"])
    monkeypatch.setitem(Image.OPEN, "INVENTED", (Invented, lambda start: start.startswith(b"invented")))
    monkeypatch.setenv("FLAVOUR", "plum")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "picture").write_bytes(b"invented" * 99)
    warnings.filterwarnings("ignore", "hush")
    torch.set_default_dtype(torch.float64)
    try:
        with np.errstate(divide="raise"):
            seen = samples(pool, Calls(read_switches, 1))
    finally:
        torch.set_default_dtype(torch.float32)
    assert seen == [(True, None, 7, (3, 5), torch.float64, "raise", "plum", 0)]


class Configured(Calls):
    power = 1

    def __getitem__(self, index, default=NOTHING):
        return scaled(index**self.power) + datasets.Noisy.limit, default is NOTHING


def scaled(number):
    return SCALE * number + OPTIONS["offset"]


def test_variables_that_the_script_has_set_in_its_own_modules_reach_the_workers(pool, monkeypatch):
    monkeypatch.setitem(globals(), "SCALE", 10)
    monkeypatch.setitem(OPTIONS, "offset", 3)
    monkeypatch.setattr(Configured, "power", 2)
    monkeypatch.setattr(datasets.Noisy, "limit", 500, raising=False)
    assert samples(pool, Configured(None)) == [(503, True), (513, True), (543, True), (593, True)]


class Dotted(dict):
    """It can be pickled and not unpickled."""

    def __reduce__(self):
        return int, ("not a number",)


IS_CONNECTED, CONNECTION, FRAGILE = False, None, Dotted(query="select ?")


def ask_globally(self, index):
    global IS_CONNECTED, CONNECTION
    if not IS_CONNECTED:
        IS_CONNECTED, CONNECTION = True, sqlite3.connect(":memory:")
    return CONNECTION.execute(FRAGILE["query"], (index,)).fetchone()[0]


def test_variables_that_record_a_first_use_or_do_not_unpickle_are_left_to_the_import(pool):
    dataset = Calls(ask_globally)
    assert [dataset[index] for index in range(4)] == samples(pool, dataset) == [0, 1, 2, 3]


@pytest.mark.dgl
def test_dgl_is_imported_as_the_script_did_it(pool):
    dgl = import_dgl()
    (batch,) = passes(pool, [dgl.graph(([0], [nodes - 1])) for nodes in (2, 4)], dgl.batch)
    assert batch.batch_num_nodes().tolist() == [2, 4]


def draw_from_all(self, index):
    own = self.python.random(), self.legacy.rand(), self.new.random(), torch.rand(1, generator=self.torch).item()
    return *own, OWN_GENERATOR.random(), self.twin.rand()


def keeper(seed):
    generators = {
        "python": random.Random(seed),
        "legacy": np.random.RandomState(seed),
        "twin": np.random.RandomState(seed),
    }
    generators |= {"new": np.random.default_rng(seed), "torch": torch.Generator().manual_seed(seed)}
    return Calls(draw_from_all, 6, **generators)


def test_generators_that_a_dataset_keeps_never_repeat_and_depend_on_its_seed_and_not_on_the_workers(pool):
    dataset, inline = keeper(0), Settings.for_host(0)
    drawn = np.array(samples(pool, dataset, epochs=2))
    assert len(np.unique(drawn[:, :5])) == 12 * 5
    np.testing.assert_array_equal(drawn[:, 1], drawn[:, 5])
    np.testing.assert_array_equal(samples(inline, dataset, epochs=2), drawn)
    np.testing.assert_array_equal(samples(pool, dataset, epochs=2, backend=PytorchBackend), drawn)
    assert dataset.legacy.rand() == np.random.RandomState(0).rand()
    assert not np.isin(np.array(samples(inline, keeper(1)))[:, :4], drawn).any()
    many = ConcatDataset([Calls(lambda self, _: self.own.random(), 1, own=random.Random(n)) for n in range(70)])
    assert len(set(samples(pool, many, epochs=2))) == 140


class NoneAtFirst(Calls):
    def __init__(self):
        self.size = 4
        self.database = self.cursor = None

    def __getitem__(self, index):
        if self.database is None:
            self.connect()
        return self.cursor.execute("select ?", (index,)).fetchone()[0]

    def connect(self):
        self.database = sqlite3.connect(":memory:")
        self.cursor = self.database.cursor()


class AbsentAtFirst(Calls):
    def __getitem__(self, index):
        if not hasattr(self, "database"):
            self.database = sqlite3.connect(":memory:")
        return self.database.execute("select ?", (index,)).fetchone()[0]


class Cached(Calls):
    @cached_property
    def database(self):
        return sqlite3.connect(":memory:")


class OneForEach(Calls):
    def __init__(self):
        self.size = 4
        self.databases = {}

    def __getitem__(self, index):
        if index % 2 not in self.databases:
            self.databases[index % 2] = sqlite3.connect(":memory:")
        return self.databases[index % 2].execute("select ?", (index,)).fetchone()[0]


class OpenFromTheStart(AbsentAtFirst):
    def __init__(self):
        self.size, self.database = 4, sqlite3.connect(":memory:")


def test_connections_that_a_look_at_one_sample_has_opened_are_opened_anew(pool):
    cached = Cached(lambda self, index: self.database.execute("select ?", (index,)).fetchone()[0])
    dataset = ConcatDataset([NoneAtFirst(), AbsentAtFirst(None), cached, OneForEach()])
    expected = [dataset[index] for index in range(16)]
    with pytest.warns(FastloadWarning, match=r"`dataset.datasets\[0\].database` and 4 more.*Connection"):
        assert samples(pool, dataset) == expected
    assert dataset.datasets[0].database is not None
    with pytest.raises(FastloadError, match=r"`dataset.dataset.database` cannot be sent.*Connection.*__getstate__"):
        samples(pool, Subset(OpenFromTheStart(), [0]))


def test_locks_and_files_that_are_open_for_reading_come_along(pool, tmp_path):
    import h5py

    def read(self, index):
        with self.lock:
            return self.archive.read(str(index)), int(self.rows[index]), len(self.file["rows"])

    with zipfile.ZipFile(tmp_path / "texts.zip", "w") as archive, h5py.File(tmp_path / "rows.h5", "w") as file:
        file["rows"] = np.arange(40) * 3
        for index in range(40):
            archive.writestr(str(index), f"text {index}" * 2000)
    with zipfile.ZipFile(tmp_path / "texts.zip") as archive, h5py.File(tmp_path / "rows.h5") as file:
        dataset = Calls(read, 40, archive=archive, file=file, rows=file["rows"], lock=threading.Lock())
        assert samples(pool, dataset) == [dataset[index] for index in range(40)]


@pytest.mark.parametrize("newline", [None, "", "\n"])
def test_so_do_text_files_with_the_offsets_of_their_bytes_archives_of_arrays_and_memory_maps(pool, tmp_path, newline):
    def read(self, index):
        self.text.seek(9 * index)
        return self.text.readline(), int(self.arrays["rows"][index]), self.mapped[9 * index + 6]

    (tmp_path / "lines").write_bytes("".join(f"äöü{index}\r\n" for index in range(4)).encode())
    np.savez(tmp_path / "arrays.npz", rows=np.arange(4) * 3)
    with (
        open(tmp_path / "lines", encoding="utf-8", newline=newline) as text,
        np.load(tmp_path / "arrays.npz") as arrays,
    ):
        next(text)
        dataset = Calls(read, text=text, arrays=arrays, mapped=mmap.mmap(text.fileno(), 0, access=mmap.ACCESS_READ))
        assert samples(pool, dataset) == [dataset[index] for index in range(4)]
