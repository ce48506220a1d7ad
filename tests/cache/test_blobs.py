import pickle
import shutil

from lightning_fastload import ImageCache, ImageDataModule, ImageRecipe
from tests.cache.samples import PAYLOAD, open_images


def test_a_deleted_file_is_served_until_the_next_write_starts_a_new_one(root):
    store = open_images("a")
    shutil.rmtree(root)
    hit, miss = store.look_up([(0, 7), (1, 7)])
    store.put(miss, b"new")
    assert (hit.payload, store.trouble) == (PAYLOAD, None)
    in_a_worker = pickle.loads(pickle.dumps(store))
    assert [found.payload for found in in_a_worker.look_up([(0, 7), (1, 7)])] == [None, b"new"]


def test_a_folder_that_cannot_come_back_only_causes_misses(root):
    store = open_images("a")
    store.close()
    shutil.rmtree(root)
    root.touch()
    (miss,) = store.look_up([(0, 7)])
    store.put(miss, PAYLOAD)
    assert (miss.payload, store.trouble) == (None, "it cannot be opened (Not a directory)")


def test_deleting_the_cache_folder_does_not_stop_a_run(photos, root):
    data = ImageDataModule(photos, recipe=ImageRecipe(32), batch_size=8, num_workers=1, cache=ImageCache("raw"))
    data.setup("fit")
    train = data.train_dataloader()
    list(train)
    shutil.rmtree(root)
    assert [sum(len(batch.ids) for batch in loader) for loader in (data.val_dataloader(), train)] == [14, 22]
    data.teardown()
