"""Other loaders for Parquet and for shards, with torchvision's fastest decoding and transforms."""

import asyncio
import os
import shutil
import threading
import uuid

import torch
from image_peers import MEAN, STD
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.io import ImageReadMode, decode_jpeg
from torchvision.transforms import v2

_STEPS = v2.Compose(
    [
        v2.RandomResizedCrop(224),
        v2.RandomHorizontalFlip(),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize(MEAN, STD, inplace=True),
    ]
)
_PILLOW_STEPS = transforms.Compose(
    [
        transforms.RandomResizedCrop(224),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        transforms.Normalize(MEAN, STD, inplace=True),
    ]
)


def decoded_and_cropped(data):
    return _STEPS(decode_jpeg(torch.frombuffer(bytearray(data), dtype=torch.uint8), ImageReadMode.RGB))


def _on_pillow(rows):
    return {"image": [_PILLOW_STEPS(image.convert("RGB")) for image in rows["image"]], "label": rows["label"]}


def _on_tensors(rows):
    return {"image": [decoded_and_cropped(image["bytes"]) for image in rows["image"]], "label": rows["label"]}


def hugging_face(folder, batch_size, workers, pillow):
    """From its own memory-mapped Arrow copy. With `pillow` it decodes the images itself, as it does by default."""
    import datasets

    dataset = datasets.Dataset.from_parquet(str(folder / "*.parquet"), cache_dir=str(folder.parent / "arrow"))
    dataset = dataset.cast_column("image", datasets.Image(decode=pillow))
    dataset = dataset.with_transform(_on_pillow if pillow else _on_tensors)
    loader = DataLoader(dataset, batch_size, shuffle=True, num_workers=workers, persistent_workers=True, drop_last=True)
    while True:
        yield from ((batch["image"], batch["label"]) for batch in loader)


def web_dataset(url, batch_size, workers):
    import webdataset

    samples = webdataset.WebDataset(url, shardshuffle=100).shuffle(500)
    batches = samples.map(lambda sample: (decoded_and_cropped(sample["jpg"]), int(sample["cls"]))).batched(batch_size)
    return DataLoader(batches, None, num_workers=workers, persistent_workers=True, prefetch_factor=4)


def write_litdata(folder, samples, per_chunk):
    from litdata.streaming import Cache

    folder.mkdir()
    writer = Cache(str(folder), chunk_size=per_chunk)
    for number, (data, label) in enumerate(samples):
        writer[number] = {"image": data, "label": label}
    writer.done()
    writer.merge()


def lit_data(url, cache, batch_size, workers):
    """It has no downloader for plain HTTP, so it gets one that keeps its connections.

    Version 0.2.78 stalls with a cache as small as ours, so its own has no limit. The caller empties that.
    """
    import litdata
    import requests
    from litdata.streaming.downloader import Downloader, register_downloader
    from litdata.streaming.resolver import Dir

    sessions = {}

    class HttpDownloader(Downloader):
        def download_file(self, remote_filepath, local_filepath):
            if os.path.exists(local_filepath):
                return
            session = sessions.setdefault((os.getpid(), threading.get_ident()), requests.Session())
            draft = f"{local_filepath}.{uuid.uuid4().hex}"
            with session.get(remote_filepath, stream=True) as response, open(draft, "wb") as file:
                response.raise_for_status()
                shutil.copyfileobj(response.raw, file, 1 << 20)
            self._publish_file(draft, local_filepath)

        async def adownload_file(self, remote_filepath, local_filepath):
            await asyncio.to_thread(self.download_file, remote_filepath, local_filepath)

    register_downloader("http://", HttpDownloader, overwrite=True)
    shutil.rmtree(cache, ignore_errors=True)
    cache.mkdir()
    dataset = litdata.StreamingDataset(
        Dir(path=str(cache), url=url),
        shuffle=True,
        max_pre_download=4,
        transform=lambda sample: (decoded_and_cropped(sample["image"]), sample["label"]),
    )
    return litdata.StreamingDataLoader(dataset, batch_size=batch_size, num_workers=workers, persistent_workers=True)
