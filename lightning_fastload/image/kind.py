"""Images, as the registry and the commands know them."""

from lightning_fastload.core.kind import BackendEntry, CheckResult, Kind

_BACKENDS = "lightning_fastload.image.backends"


def _check(source: str, workers: int) -> CheckResult:
    from lightning_fastload.image.decoding.encoded import SUFFIXES
    from lightning_fastload.image.scan import ImageScanner
    from lightning_fastload.vision.check import scan_source

    return scan_source(source, SUFFIXES, ImageScanner, workers, files_per_job=32)[0]


KIND = Kind(
    datamodule="lightning_fastload.ImageDataModule",
    backends={
        "cpu": BackendEntry(f"{_BACKENDS}.cpu:CpuBackend", ["torchvision"]),
        "dali-cpu": BackendEntry(f"{_BACKENDS}.dali:DaliCpuBackend", ["torchvision", "dali"]),
        "dali-gpu": BackendEntry(f"{_BACKENDS}.dali:DaliGpuBackend", ["torchvision", "gpu", "dali", "dali-gpu"]),
        "torch-gpu": BackendEntry(f"{_BACKENDS}.torch_gpu:TorchGpuBackend", ["torchvision", "gpu", "nvjpeg"]),
        "pytorch": BackendEntry(f"{_BACKENDS}.pytorch:PytorchBackend", ["torchvision"]),
        "synthetic": BackendEntry(f"{_BACKENDS}.synthetic:SyntheticBackend", ["torchvision"]),
    },
    # What no other kind wants is taken for images. If it holds none, indexing it says what is wrong.
    recognise=lambda source: {},
    check=_check,
)
