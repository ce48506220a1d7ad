"""Generated videos that show their own frame numbers, and a plain decode to compare with."""

import shutil
import struct
from fractions import Fraction

import av
import numpy as np
from filelock import FileLock
from PIL import Image

from lightning_fastload.video.decoding.colour import Converter
from lightning_fastload.video.decoding.pyav import LENIENT_METADATA

SIZE = (160, 144)
BITS = 8
# As DALI converts to RGB: swscale's BILINEAR, FULL_CHR_H_INT and ACCURATE_RND.
ACCURATE = 0x2 | 0x2000 | 0x40000

_FIXED_GOPS = "scenecut=0:b-adapt=0:threads=1"
_X265 = "log-level=none:scenecut=0:b-adapt=0:bframes=3:keyint=16:pools=none:frame-threads=1"
_VPX = {"g": "16", "cpu-used": "8", "crf": "20", "b": "1M"}
ENCODERS = {
    "h264": ("libx264", {"x264-params": f"{_FIXED_GOPS}:keyint=16:bframes=3", "preset": "veryfast"}),
    "h264, long GOP": ("libx264", {"x264-params": f"{_FIXED_GOPS}:keyint=999:bframes=7", "preset": "veryfast"}),
    "h264, open GOP": ("libx264", {"x264-params": f"{_FIXED_GOPS}:keyint=15:bframes=3:open-gop=1"}),
    "h264, intra refresh": ("libx264", {"x264-params": f"{_FIXED_GOPS}:keyint=12:bframes=0:ref=1:intra-refresh=1"}),
    "h264, interlaced": ("libx264", {"x264-params": f"{_FIXED_GOPS}:keyint=16:bframes=2:tff=1"}),
    "hevc, open GOP": ("libx265", {"x265-params": f"{_X265}:keyint=15", "preset": "ultrafast"}),
    "hevc, layered": ("libx265", {"x265-params": f"{_X265}:temporal-layers=3", "preset": "ultrafast"}),
    "mpeg4": ("mpeg4", {"g": "15", "bf": "2", "b": "1M", "sc_threshold": "1000000000"}),
    "mpeg2": ("mpeg2video", {"g": "15", "bf": "2", "b": "1M", "sc_threshold": "1000000000"}),
    "wmv": ("wmv2", {"g": "16", "b": "1M"}),
    "vp8": ("libvpx", _VPX),
    "vp9": ("libvpx-vp9", _VPX | {"deadline": "realtime"}),
    "vp9, long GOP": ("libvpx-vp9", _VPX | {"deadline": "realtime", "g": "999"}),
    "mjpeg": ("mjpeg", {"b": "4M"}),
}


def picture(number, size=SIZE, seed=0):
    """The number in binary as stripes, above a drifting texture."""
    width, height = size
    texture = Image.fromarray(np.random.default_rng(seed).integers(70, 190, (9, 12, 3), np.uint8))
    pixels = np.roll(np.asarray(texture.resize(size, Image.Resampling.BICUBIC)), 2 * number, axis=1)
    pixels[: height // 4] = (30 + 190 * (number >> np.arange(width) * BITS // width & 1))[:, None]
    return pixels


def numbers_in(clips):
    """The numbers that uncropped uint8 clips of shape (N, 3, T, H, W) show."""
    height, width = clips.shape[3:]
    stripes = np.asarray(clips.cpu())[:, 1, :, height // 8, (2 * np.arange(BITS) + 1) * width // (2 * BITS)]
    return (np.moveaxis(stripes > 128, 0, -1) << np.arange(BITS)).sum(axis=-1).tolist()


def write_video(path, encoder="h264", length=60, size=SIZE, seed=0, times=None, matrix=None, rate=25, **options):
    """`times` are the frames' timestamps in units of 1 / `rate` seconds. `options` are the container's."""
    codec, settings = ENCODERS[encoder]
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", container_options=options) as container:
        stream = container.add_stream(codec, rate, options=settings)
        stream.width, stream.height = size
        stream.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        stream.codec_context.thread_count = 1
        if matrix == "ITU709":
            stream.codec_context.colorspace = 1
        for number, time in enumerate(range(length) if times is None else times):
            frame = av.VideoFrame.from_ndarray(picture(number, size, seed), "rgb24")
            frame = frame.reformat(format=stream.pix_fmt, dst_colorspace=matrix, threads=1)
            frame.pts, frame.time_base = time, Fraction(1, rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def write_videos(folder, count, encoder="vp9", classes=("cat", "dog", "owl"), seed=0, size=SIZE):
    """Short videos of several lengths in class folders."""
    suffix = ".webm" if encoder.startswith("vp") else ".mp4"
    for number in range(count):
        path = folder / classes[number % len(classes)] / f"{number:03d}{suffix}"
        write_video(path, encoder, 6 + number % 7 * 3, size, seed=1000 * seed + number)
    return folder


def write_frames(folder, length, name="img_{:05d}.jpg", size=SIZE, seed=0):
    """The files count from 1, and the numbers in their pixels from 0."""
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(length):
        Image.fromarray(picture(number, size, seed)).save(folder / name.format(number + 1))
    return folder


def videos_like(photos):
    """A folder beside `photos` with a tiny video in place of each photo. Several processes may ask for it at once."""
    root = photos.with_name(f"{photos.name}-as-videos")
    with FileLock(f"{root}.lock"):
        if not root.exists():
            kinds = [write_video(root / f".{seed}.mp4", length=9, size=(32, 24), seed=seed) for seed in range(5)]
            for number, photo in enumerate(sorted(photos.rglob("*.jpg"))):
                path = root / photo.relative_to(photos).with_suffix(".mp4")
                path.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(kinds[number % len(kinds)], path)
    return root


def remux(source, target, edit=lambda packets: packets, **options):
    """Copy the packets that `edit` makes of the source's into another container."""
    with av.open(str(source)) as old, av.open(str(target), "w", container_options=options) as new:
        stream = new.add_stream_from_template(old.streams.video[0], opaque=True)
        for packet in edit([packet for packet in old.demux(video=0) if packet.size]):
            packet.stream = stream
            new.mux(packet)
    return target


def miscount(path, count):
    """Make an AVI's headers claim another number of frames."""
    data = bytearray(path.read_bytes())
    struct.pack_into("<I", data, data.index(b"avih") + 24, count)
    struct.pack_into("<I", data, data.index(b"strh") + 40, count)
    path.write_bytes(data)
    return path


def scramble(path, packet_number, seed=0):
    """Overwrite all but the first bytes of one packet."""
    with av.open(str(path)) as container:
        content = bytes([packet for packet in container.demux(video=0) if packet.size][packet_number])
    data = path.read_bytes()
    path.write_bytes(data.replace(content, content[:6] + np.random.default_rng(seed).bytes(len(content) - 6)))
    return path


def by_swscale(frame, **conversion):
    return frame.to_ndarray(format="rgb24", interpolation=ACCURATE, threads=1, **conversion)


def as_we_convert(frame):
    return Converter().to_rgb(frame, (frame.width, frame.height), (0, 0, frame.width, frame.height))


def plain_frames(path, convert=by_swscale):
    """Every frame from the start, as (F, H, W, 3)."""
    with av.open(str(path), **LENIENT_METADATA) as container:
        return np.stack([convert(frame) for frame in container.decode(video=0)])
