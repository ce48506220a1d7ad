import os
import pickle
import shutil
from dataclasses import replace

import numpy as np
import pytest

from lightning_fastload.cache import mapped
from lightning_fastload.cache.folder import CacheFolder
from lightning_fastload.cache.rules import GRAPHS
from lightning_fastload.runtime.workers.packing.pickling import dumps
from tests.cache.samples import ARRAY, PAYLOAD, graph_name, open_graph


@pytest.mark.parametrize("fate", ["deleted", "replaced"])
def test_a_worker_that_starts_late_maps_what_its_parent_has(root, fate):
    array = open_graph("a")
    stream, buffers = dumps(array[10:])
    assert (len(stream) < 1000, buffers) == (True, [])
    if fate == "deleted":
        shutil.rmtree(root)
    else:
        assert open_graph("a", ARRAY[::-1], "another stamp").tobytes() == PAYLOAD[::-1]
    assert pickle.loads(stream).tobytes() == PAYLOAD[10:]


def test_the_users_own_file_is_not_copied_or_touched_and_outlives_its_entry(tmp_path):
    np.save(own := tmp_path / "features.npy", ARRAY.reshape(100, 100))
    written, folder = own.stat().st_ctime_ns, CacheFolder.of(GRAPHS)
    assert os.path.samefile(open_graph("a", np.load(own, mmap_mode="r")).filename, own)
    assert folder.entries()[graph_name("a")].nbytes < 1000
    assert (folder.clear(), own.stat().st_ctime_ns) == ([], written)


def test_an_entry_never_depends_on_another():
    copy = open_graph("b", open_graph("a", ARRAY.reshape(100, 100)))
    assert CacheFolder.of(GRAPHS).clear() == [graph_name("b")]
    assert open_graph("b").tobytes() == copy.tobytes() == PAYLOAD


def test_without_a_set_budget_a_full_disk_evicts_but_does_not_refuse():
    open_graph("unused")
    cramped = CacheFolder.of(replace(GRAPHS, spared_bytes=10**18, spared_share=1))
    mapped.store(cramped, graph_name("new"), "", ARRAY, [])
    assert list(cramped.entries()) == [graph_name("new")]
    assert open_graph("new", None).tobytes() == PAYLOAD
