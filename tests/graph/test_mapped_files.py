"""A mapped file that changes during a run is read as it was, or stops the run by name."""

import os
import pickle
import threading

import numpy as np
import pytest

from lightning_fastload import FastloadError
from lightning_fastload.graph.readers.formats import feature_files
from lightning_fastload.graph.storage.mapped_files import MappedFiles
from lightning_fastload.models.graph import GraphSage
from tests.graph.forms import GRAPH, write_folder
from tests.graph.samples import DGL, data_of, small_graph

CHANGED = r"features\.npy was changed while the graph is read from it"


@pytest.fixture
def features(tmp_path):
    path = write_folder(tmp_path) / "features.npy"
    os.utime(path, (0, 0))  # So that a change within one tick of the clock shows.
    return path


@pytest.mark.parametrize("backend", ["cpu", pytest.param("dgl-cpu", marks=DGL)])
@pytest.mark.parametrize("rows", [60, 0], ids=["other numbers", "shorter"])
def test_a_file_that_is_saved_again_in_place_stops_the_run(features, backend, rows):
    for source in (features.parent, small_graph(features=np.load(features, mmap_mode="r"))):
        np.save(features, GRAPH.features), os.utime(features, (0, 0))
        data = data_of(source, backend=backend)
        next(batches := iter(data.train_dataloader()))
        np.save(features, GRAPH.features[:rows] + 1)
        with pytest.raises(FastloadError, match=CHANGED):
            next(batches)
        with pytest.raises(FastloadError, match=CHANGED):
            GraphSage(4, 5).infer(data)


def test_a_file_that_is_cut_short_before_setup_is_not_read(features):
    graph = small_graph(features=np.load(features, mmap_mode="r"))
    np.save(features, GRAPH.features[:1])
    with pytest.raises(FastloadError, match=CHANGED):
        data_of(graph).setup("fit")


def test_a_file_that_is_replaced_or_deleted_is_read_as_it_was_but_not_mapped_anew(features):
    data = data_of(features.parent)
    loader, in_a_worker = data.train_dataloader(), pickle.loads(pickle.dumps(data._store().files))
    np.save(other := features.with_name("other.npy"), GRAPH.features + 1)
    other.replace(features)
    with pytest.raises(FastloadError, match=CHANGED), in_a_worker.unchanged():
        pass
    for _ in range(2):
        assert all(np.array_equal(batch.x, GRAPH.features[batch.n_id]) for batch in loader)
        features.unlink(missing_ok=True)


def test_a_writer_waits_for_the_batch_that_is_being_gathered(features):
    mapped = np.load(features, mmap_mode="r")
    files, writer = MappedFiles([mapped]), threading.Thread(target=features.write_bytes, args=[b""])
    with files.unchanged():
        writer.start()
        writer.join(0.1)
        assert np.array_equal(mapped, GRAPH.features)
    writer.join()
    with pytest.raises(FastloadError, match=CHANGED), files.unchanged():
        pass


def test_features_that_the_user_maps_for_writing_may_change(features):
    table = np.load(features, mmap_mode="r+")
    loader = data_of(small_graph(features=table)).train_dataloader()
    table[:] = 7
    table.flush()
    assert next(iter(loader)).x.unique().tolist() == [7]


def test_a_features_json_beyond_the_limit_is_refused_unread(features):
    features.unlink()
    with features.with_suffix(".json").open("wb") as file:
        file.truncate(feature_files.LARGEST_JSON_BYTES + (1 << 20))
    with pytest.raises(FastloadError, match=r"features\.json has 257 MiB, and at most 256 MiB.*features\.npy"):
        data_of(features.parent).setup("fit")
