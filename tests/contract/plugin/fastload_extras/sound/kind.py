from pathlib import Path

from lightning_fastload.extend import BackendEntry, Kind


def recognise(source):
    return {} if any(Path(source).glob("train/*/*.wav")) else None


def check(source, workers):
    from fastload_extras.sound.check import check_sounds

    return check_sounds(source, workers)


KIND = Kind(
    datamodule="fastload_extras.sound.datamodule.SoundDataModule",
    backends={
        "cpu": BackendEntry("fastload_extras.sound.backend:CpuBackend", note="For 16-bit WAV files only."),
        "threads": BackendEntry("fastload_extras.sound.backend:ThreadsBackend"),
    },
    recognise=recognise,
    check=check,
)
