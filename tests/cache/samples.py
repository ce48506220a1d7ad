"""One small entry of each cache, by the name of its rules."""

import hashlib

import numpy as np

from lightning_fastload.cache import mapped
from lightning_fastload.cache.blobs import Store
from lightning_fastload.cache.folder import CacheFolder
from lightning_fastload.cache.indexes import Entry, IndexCache
from lightning_fastload.cache.objects import ObjectCache
from lightning_fastload.cache.rules import GRAPHS, IMAGES, INDEXES, OBJECTS

PAYLOAD = bytes(range(250)) * 40
ARRAY = np.frombuffer(PAYLOAD, np.uint8)


def graph_name(key):
    return hashlib.sha1(key.encode()).hexdigest()[:20]


def open_images(key):
    store = Store(CacheFolder.of(IMAGES), key, 3)
    store.put(*store.look_up([(0, 7)]), PAYLOAD)
    return store


def open_graph(key, array=ARRAY, stamp=""):
    folder, name = CacheFolder.of(GRAPHS), graph_name(key)

    def find():
        return mapped.load(folder.path / name, stamp)

    return folder.build_once(
        folder.path / name, find, lambda: mapped.store(folder, name, stamp, array, []) or find(), key
    )[0]


def add(rules, key):
    """Leaves the entry unused."""
    if rules is IMAGES:
        open_images(key).close()
    elif rules is INDEXES:
        IndexCache(key).get(lambda entry: True, lambda outdated: Entry({}, {"a": ARRAY}))
    elif rules is OBJECTS:
        ObjectCache.from_environment().put(key, PAYLOAD)
    else:
        open_graph(key)
