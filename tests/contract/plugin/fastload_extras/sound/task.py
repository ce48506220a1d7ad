"""What runs in the workers."""

import io
import wave

import numpy as np

from lightning_fastload.extend import BadFileError, uniforms

SUFFIXES = [".wav"]


def read_sound(files, index):
    try:
        with wave.open(io.BytesIO(files.read(index))) as sound:
            return np.frombuffer(sound.readframes(sound.getnframes()), "<i2")
    except (wave.Error, EOFError) as error:
        raise BadFileError(files.path(index), "it is no WAV file") from error


class SoundTask:
    def __init__(self, split, length, training):
        self.files, self.targets, self.length, self.training = split.files, split.targets, length, training

    def __len__(self):
        return len(self.files)

    def describe(self, sample_id):
        return self.files.path(sample_id)

    def produce(self, planned, job):
        waves = job.empty((len(planned), self.length), np.float32)
        places = uniforms(planned.keys, "excerpt", 1)[:, 0] if self.training else np.full(len(planned), 0.5)
        for row, index, place in zip(waves, planned.ids.tolist(), places, strict=True):
            job.working_on(index)
            sound = read_sound(self.files, index)
            start = int(place * (len(sound) - self.length))
            row[:] = sound[start : start + self.length] / 32768
            job.lap("decode")
        return waves
