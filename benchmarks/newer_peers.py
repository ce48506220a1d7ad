"""TurboLoader, SPDL and litdata on a class folder, each from the form of the data that it reads fastest."""

import tarfile
from functools import partial
from pathlib import Path

import torch
from image_peers import MEAN, STD
from source_peers import decoded_and_cropped, write_litdata
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2


def _tar_of(folder):
    if not (path := folder.parent / "images.tar").exists():
        with tarfile.open(path, "w", dereference=True) as archive:
            for number, (image, _) in enumerate(ImageFolder(folder).samples):
                archive.add(image, f"{number:06d}.jpg")
    return str(path)


def turbo_loader(folder, batch_size, workers, raw=False):
    """It has a thread per core. `raw` is its file of squares of 256, which it resizes without antialiasing."""
    import turboloader

    source, labels = _tar_of(folder), torch.tensor(ImageFolder(folder).targets)
    if raw:
        turboloader.preprocess_to_tbl(source, source := str(folder.parent / "raw.tbl"), 256, num_workers=workers)
    options = {"shuffle": True, "drop_last": True, "train_aug": True, "output_format": "pytorch", "antialias": not raw}
    loader = turboloader.DataLoader(
        source, batch_size, workers, transform=turboloader.ImageNetNormalize(), image_size=224, **options
    )
    while True:
        yield from ((torch.as_tensor(images), labels[torch.as_tensor(meta["indices"])]) for images, meta in loader)


def _by_ffmpeg(sample):
    """swscale's bilinear filter is antialiased."""
    import spdl.io

    packets = spdl.io.demux_image(sample[0])
    shape = torch.empty(1, 1, 1).expand(1, packets.height, packets.width)
    top, left, height, width = v2.RandomResizedCrop.get_params(shape, (0.08, 1), (3 / 4, 4 / 3))
    flip = ",hflip" * (torch.rand(()).item() < 0.5)
    steps = f"crop={width}:{height}:{left}:{top},scale=224:224:flags=bilinear,format=rgb24{flip}"
    pixels = spdl.io.to_torch(spdl.io.convert_frames(spdl.io.decode_packets(packets, filter_desc=steps)))
    return pixels.permute(2, 0, 1), sample[1]


def _by_torchvision(sample):
    return decoded_and_cropped(Path(sample[0]).read_bytes()), sample[1]


def _stacked(samples):
    images, labels = zip(*samples, strict=True)
    if (images := torch.stack(images)).dtype == torch.uint8:
        mean, std = (torch.tensor(each)[:, None, None] for each in (MEAN, STD))
        images = torch.addcmul(-mean / std, images, 1 / (255 * std))
    return images, torch.tensor(labels)


def spdl_pipeline(folder, batch_size, workers, ffmpeg):
    """Threads, with its own FFmpeg decoder or with torchvision's."""
    from spdl.pipeline import PipelineBuilder

    def shuffled(samples):
        while True:
            yield from (samples[index] for index in torch.randperm(len(samples)).tolist())

    torch.set_num_threads(1)
    stages = PipelineBuilder().add_source(shuffled(ImageFolder(folder).samples))
    stages = stages.pipe(_by_ffmpeg if ffmpeg else _by_torchvision, concurrency=workers + 1).aggregate(batch_size)
    pipeline = stages.pipe(_stacked).add_sink(2 * workers).build(num_threads=workers + 2)
    with pipeline.auto_stop():
        yield from pipeline


def lit_data(folder, batch_size, workers):
    """From its own chunks of JPEGs."""
    import litdata

    samples = ((Path(path).read_bytes(), label) for path, label in ImageFolder(folder).samples)
    write_litdata(chunks := folder.parent / "litdata", samples, per_chunk=512)
    dataset = litdata.StreamingDataset(
        str(chunks),
        shuffle=True,
        drop_last=True,
        transform=lambda sample: (decoded_and_cropped(sample["image"]), sample["label"]),
    )
    return litdata.StreamingDataLoader(dataset, batch_size=batch_size, num_workers=workers, persistent_workers=True)


PEERS = {
    "TurboLoader": turbo_loader,
    "TurboLoader, raw": partial(turbo_loader, raw=True),
    "SPDL, FFmpeg": partial(spdl_pipeline, ffmpeg=True),
    "SPDL, torchvision": partial(spdl_pipeline, ffmpeg=False),
    "litdata": lit_data,
}
