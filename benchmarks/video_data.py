"""Videos for the benchmark, coded as the common training sets are: a camera's pans and zooms over photographs."""

import av
import numpy as np
from PIL import Image

# Name: width, height, frames, suffix, encoder, its options.
PROFILES = {
    # Kinetics as it is usually stored for training: short side 256, x264's defaults.
    "kinetics": (456, 256, 300, ".mp4", "libx264", {}),
    # As cameras and video sites code: a keyframe every two seconds.
    "720p": (1280, 720, 180, ".mp4", "libx264", {"g": "60", "preset": "fast"}),
    # As UCF101: MPEG-4 in AVI with short GOPs and no B-frames, which leaves nothing to pass over.
    "ucf101": (320, 240, 180, ".avi", "mpeg4", {"g": "12", "b": "600k"}),
}


def write_set(photos, folder, profile, count):
    """Videos that are there already are kept."""
    width, height, frames, suffix, codec, options = PROFILES[profile]
    paths = sorted(path for path in photos.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))
    if len(paths) < 2:
        raise SystemExit(f"{photos} needs at least two JPEGs.")
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        if (target := folder / f"{number:03d}{suffix}").exists():
            continue
        generator = np.random.default_rng(number)
        scene, actor = (Image.open(paths[index]).convert("RGB") for index in generator.choice(len(paths), 2, False))
        with av.open(str(draft := target.with_name(f".{target.name}")), "w") as container:
            stream = container.add_stream(codec, 30, options, width=width, height=height)
            for picture in _shot(scene, actor, (width, height), frames, generator):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
            container.mux(stream.encode())
        draft.rename(target)
    return sorted(folder.glob(f"[0-9]*{suffix}"))[:count]


def _shot(scene, actor, size, frames, generator):
    width, height = size
    scene, actor = scene.resize((2 * width, 2 * height)), actor.resize((height // 2, height // 2))
    grain = generator.integers(0, 6, (2 * height, width, 1), np.uint8)
    phases, speeds = generator.uniform(0, 7, 5), generator.uniform(0.01, 0.04, 5)
    for frame in range(frames):
        x, y, zoom, across, down = (1 + np.sin(phases + speeds * frame)) / 2
        left, top, scale = x * width / 2, y * height / 2, 1 + zoom / 2
        picture = scene.resize(size, Image.Resampling.BILINEAR, (left, top, left + scale * width, top + scale * height))
        picture.paste(actor.rotate(frame), (int(across * width * 0.7), int(down * height / 2)))
        yield np.minimum(np.asarray(picture), 249) + grain[generator.integers(height) :][:height]
