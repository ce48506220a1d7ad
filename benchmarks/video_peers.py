"""Datasets over other decoders, set for speed: one thread each, keyframe seeks, and uint8 until the last step."""

import av
import torch
from torch.utils.data import Dataset
from torchvision.transforms import v2


def with_pyav(path, frames):
    with av.open(path) as container:
        stream = container.streams.video[0]
        stream.thread_count = 1
        ticks, start = 1 / (stream.average_rate * stream.time_base), stream.start_time or 0
        container.seek(start + int(frames[0] * ticks), stream=stream)
        converter, pictures = av.video.reformatter.VideoReformatter(), []
        for frame in container.decode(stream):
            if round((frame.pts - start) / ticks) >= frames[len(pictures)]:
                pictures.append(torch.from_numpy(converter.reformat(frame, format="rgb24", threads=1).to_ndarray()))
                if len(pictures) == len(frames):
                    return torch.stack(pictures).permute(0, 3, 1, 2)
    raise ValueError(f"{path} lacks frame {frames[-1]}")


def with_torchcodec(path, frames):
    from torchcodec.decoders import VideoDecoder

    return VideoDecoder(path, seek_mode="approximate", num_ffmpeg_threads=1).get_frames_at(frames).data


def with_decord(path, frames):
    import decord

    with decord.bridge.use_torch():
        return decord.VideoReader(path, num_threads=1).get_batch(frames).permute(0, 3, 1, 2)


DECODERS = {"PyAV": with_pyav, "torchcodec": with_torchcodec, "decord": with_decord}


class PlannedClips(Dataset):
    """The clips that our loader reads, each with a random resized crop and flip, as normalised float32 (3, T, H, W)."""

    def __init__(self, clips, decode, recipe):
        self.clips, self.decode = clips, decode
        self.crop = v2.Compose([v2.RandomResizedCrop(recipe.size, recipe.scale), v2.RandomHorizontalFlip()])
        self.mean, self.std = (255 * torch.tensor(values).view(3, 1, 1, 1) for values in (recipe.mean, recipe.std))

    def __len__(self):
        return len(self.clips)

    def __getitem__(self, index):
        clip = self.crop(self.decode(*self.clips[index])).transpose(0, 1)
        return clip.contiguous().float().sub_(self.mean).div_(self.std), 0


class PlannedViews(PlannedClips):
    """Three crops of each clip from one decode and one resize. A sample is `together` clips of one video."""

    def __init__(self, clips, decode, recipe, together):
        super().__init__(clips, decode, recipe)
        self.side, self.together = recipe.shape[0], together

    def __len__(self):
        return len(self.clips) // self.together

    def __getitem__(self, index):
        paths, frames = zip(*self.clips[index * self.together :][: self.together], strict=True)
        resized = v2.functional.resize(self.decode(paths[0], [each for clip in frames for each in clip]), [self.side])
        clips, spare = resized.unflatten(0, (self.together, -1)).transpose(1, 2), resized.shape[-1] - self.side
        crops = torch.stack([clips[..., left : left + self.side] for left in (0, spare // 2, spare)], 1)
        return crops.contiguous().float().sub_(self.mean).div_(self.std), 0
