"""shuffle="shards": the order, and what it costs a server."""

import threading
from itertools import chain

import numpy as np
import pytest

from lightning_fastload import ImageCache, ImageDataModule, ImageRecipe
from lightning_fastload.core.errors import ConfigError, DataError, FastloadWarning
from lightning_fastload.core.planning.batchers import Deal, FixedSize
from lightning_fastload.core.planning.plan import Plan
from lightning_fastload.core.planning.shard_order import ShardOrder
from lightning_fastload.sources.containers import streaming
from lightning_fastload.sources.containers.members import Members
from lightning_fastload.sources.containers.streaming import Spread, Stream
from tests.sources.helpers import catalog_of, no_warnings, parquet_bytes, picture, put, tar_bytes, zip_bytes

pytestmark = no_warnings


def order_of(counts, block_bytes=1):
    return ShardOrder.of(np.repeat(np.arange(len(counts)), counts), np.full(len(counts), block_bytes))


def epoch_of(order, key=0):
    return order.arrange(key, 0).ids_at(np.arange(len(order.blocks)))


@pytest.mark.parametrize("counts", [[1], [5], [1, 1, 1], [3, 0, 900, 2], [16] * 40, list(range(1, 300))])
def test_each_sample_comes_once_and_few_blocks_are_open(counts):
    order = order_of(counts)
    ids = epoch_of(order)
    assert sorted(ids) == list(range(sum(counts)))
    opened = np.zeros(len(ids) + 1, int)
    for block in range(order.blocks.max() + 1):
        positions = np.flatnonzero(order.blocks[ids] == block)
        opened[positions[0]] += 1
        opened[positions[-1] + 1] -= 1
    assert np.cumsum(opened).max() <= order.lanes + 1


def test_the_order_stays_as_checkpoints_know_it():
    order = order_of([20] * 200)
    assert (order.lanes, epoch_of(order, 7)[:6].tolist()) == (16, [1695, 2745, 188, 422, 3943, 847])
    assert np.mean(epoch_of(order, 7) == epoch_of(order, 8)) < 0.01
    assert order_of([20] * 200, block_bytes=1 << 30).lanes == 8


def test_ranks_share_few_blocks():
    order = order_of([20] * 1200)
    plans = [Plan(order, FixedSize(10), Deal(16, training=True), rank) for rank in range(16)]
    read = [set(order.blocks[np.concatenate([batch.ids for batch in plan.batches(3)])]) for plan in plans]
    assert sum(map(len, read)) <= 1200 + order.lanes


def sorted_shards(count, each, padding=2000):
    """Five classes, one after another. A picture's grey is its number."""
    pictures = [picture(grey) + bytes(padding) for grey in range(250)]
    return {
        f"{shard:02}.tar": tar_bytes(
            {
                f"{n}.{suffix}": content
                for n in range(shard * each, shard * each + each)
                for suffix, content in (("png", pictures[n % 250]), ("cls", str(5 * shard // count)), ("txt", str(n)))
            }
        )
        for shard in range(count)
    }


def module(source, **options):
    defaults = {"shuffle": "shards", "num_workers": 0, "batch_size": 50, "recipe": ImageRecipe(8, dtype="uint8")}
    return ImageDataModule(source, **defaults | options)


def ids_of(batches):
    assert all((batch.images[:, 0, 4, 4] == batch.ids % 250).all() for batch in batches)
    return [batch.ids.tolist() for batch in batches]


def test_an_epoch_from_a_server_with_a_small_cache(web, tmp_path, cache, monkeypatch):
    shards = sorted_shards(40, 40)
    nbytes, source = sum(map(len, shards.values())), web.put(shards) + "/{00..39}.tar"
    monkeypatch.setenv("FASTLOAD_REMOTE_CACHE_GB", str(nbytes / 4e9))
    data = module(source, fields=["txt"])
    loader = data.train_dataloader()
    web.sent, web.requests, batches, fullest = 0, [], [], 0
    for batch in loader:
        batches.append(batch)
        fullest = max(fullest, int((cache / "objects-v1/used").read_text()))
    data.teardown()
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("fastload")]
    assert len(web.requests) <= 160
    assert web.sent <= 1.3 * nbytes
    assert fullest <= nbytes / 4
    assert np.median([len(batch.targets.unique()) for batch in batches]) >= 4
    assert sorted(chain(*(ids := ids_of(batches)))) == list(range(1600))
    assert [batch.fields["txt"] for batch in batches] == [list(map(str, each)) for each in ids]
    # A local copy on another backend goes on from the middle.
    other = module(put(tmp_path, shards), backend="pytorch")
    resumed = other.train_dataloader()
    resumed.load_state_dict(resumed.state_dict() | {"step": 29})
    assert ids_of(list(resumed)) == ids[29:]
    other.teardown()
    data = module(source, shuffle=True)
    with pytest.warns(FastloadWarning, match='shuffle="shards" reads them in large pieces'):
        data.setup("fit")
    data.train_dataloader()  # A second warning would be an error.
    data.teardown()


def test_workers_read_what_was_fetched_for_them(web):
    pictures = [picture(n) for n in range(64)]
    web.put({"a.zip": zip_bytes({f"{n:02}.png": each for n, each in enumerate(pictures)})})
    web.put({"a.parquet": parquet_bytes(pictures, row_group_size=16)})
    data = module({"train": f"{web.url}/a.zip", "val": f"{web.url}/a.parquet"}, num_workers=1, batch_size=16)
    data.setup("fit")
    web.requests = []
    try:
        assert sorted(chain(*ids_of(list(data.train_dataloader())))) == list(range(64))
        assert list(chain(*ids_of(list(data.val_dataloader())))) == list(range(64))
    finally:
        data.teardown()
    assert sorted(web.requests) == ["GET /a.parquet"] * 4 + ["GET /a.zip"] * 4


def test_fetched_samples_take_no_thread_and_keep_their_place_among_the_others(web):
    source = web.put({"a.tar": tar_bytes({f"{n:02}.png": str(n) for n in range(64)})}) + "/a.tar"
    files = catalog_of(source).splits["train"].files
    files.members()[0].lease(1)
    for data in files.read_many(range(16, 32)):
        assert 16 <= int(data) < 32
        assert not [thread for thread in threading.enumerate() if thread.name.startswith("fastload-read")]
    order, web.requests = [17, *(n * 5 % 64 for n in range(64))], []
    assert (list(map(int, files.read_many(order))), len(web.requests)) == (order, 48)


def test_what_the_image_cache_holds_is_not_fetched(web, tmp_path, monkeypatch):
    source = web.put(sorted_shards(2, 20, padding=0)) + "/{00,01}.tar"
    for requests in (2, 0):
        monkeypatch.setenv("FASTLOAD_CACHE_DIR", str(tmp_path / f"downloads{requests}"))
        data = module(source, cache=ImageCache("raw", tmp_path / "images"))
        loader, web.requests = data.train_dataloader(), []
        assert len(ids_of(list(loader))[0]) == 40
        data.teardown()
        assert len(web.requests) == requests


def test_what_cannot_be_honoured_is_said(web, tmp_path, monkeypatch):
    source = web.put(sorted_shards(2, 4)) + "/{00,01}.tar"
    with pytest.raises(ConfigError, match="goes with no sample_weights"):
        module(source, sample_weights="balanced")
    with pytest.warns(FastloadWarning, match="shuffles as usual"):
        module(put(tmp_path, {"1.png": picture(0)})).make_order("train")
    data = module(source)
    loader, web.requests, web.fault = data.train_dataloader(), [], lambda *_: 503
    with pytest.raises(DataError, match=r"failed 6 times in a row on .*\.tar"):
        list(loader)
    data.teardown()
    assert len(web.requests) <= 2 * 6
    web.fault = lambda *_: None
    monkeypatch.setenv("FASTLOAD_REMOTE_CACHE_GB", "0")
    data = module(source)
    with pytest.warns(FastloadWarning, match="Raise FASTLOAD_REMOTE_CACHE_GB"):
        assert len(ids_of(list(data.train_dataloader()))[0]) == 8
    data.teardown()


@pytest.mark.parametrize("runs_ahead", [False, True])
def test_leases_last_and_the_next_epoch_is_begun_only_for_workers(web, monkeypatch, runs_ahead):
    spread = Spread.of(catalog_of(web.put(sorted_shards(8, 64, padding=0)) + "/{00..07}.tar").splits["train"].files)
    plan, leased = Plan(order := spread.order(), FixedSize(64), Deal(1, training=True), 0), []
    monkeypatch.setattr(Members, "lease", lambda self, block: leased.append(block))

    def held_after_an_epoch():
        leased.clear()
        window = streaming._Window(Stream.of(spread, order), chain(plan.batches(0), plan.batches(1)), np.asarray, 1)
        next(window)
        for _ in range(7):
            if runs_ahead:
                window.done(next(window))
            else:
                window.done(None)
                next(window)
        window.done(None)
        held = len(window._fetches)
        window.close()
        return held

    assert held_after_an_epoch() == (2 * order.lanes if runs_ahead else 0)
    monkeypatch.setattr(streaming, "LEASE_S", -1)
    held_after_an_epoch()
    assert len(leased) > 2 * len(set(leased))
